"""Our keys on the stock route: device keys, Olm's keys, the rotating key, and a PQ pool where needed."""

from typing import Any

from msgspec import Struct
from unpaddedbase64 import encode_base64

from ..base import limits, wire
from ..base.flows import Flow, call, client_path
from ..context import Context
from ..homeserver.claims import claim_stock
from ..homeserver.module_api import ModuleApi
from ..identities.signatures import sign
from .ours import Prekeys


class _Counts(Struct):
    one_time_key_counts: dict[str, wire.Time]


class StockPublisher:
    def __init__(self, context: Context, prekeys: Prekeys, module: ModuleApi) -> None:
        self._context = context
        self._store = context.store
        self._prekeys = prekeys
        self._module = module
        # Unknown until the server has told us.
        self.counts: dict[str, int] | None = None
        self._fallback_was_used = False
        self._is_identity_in_doubt = False
        # Whether we found that no earlier program has published keys under this device id.
        self.is_first_use = False

    @property
    def has_published_identity(self) -> bool:
        return bool(self._store.get("identity_published"))

    @property
    def has_rotating_key(self) -> bool:
        return bool(self._store.get("stock_rotating_id") == self._prekeys.rotating.id)

    def note_sync(self, counts: dict[str, int] | None, unused_fallbacks: list[str] | None) -> None:
        """A count that is left out of the map is zero."""
        if counts is not None:
            self.counts = counts
        if unused_fallbacks is not None:
            self._fallback_was_used = wire.OLM_KEY_ALGORITHM not in unused_fallbacks
        # The server may have deleted this device, whose id a new login then took again.
        has_no_keys = counts is not None and unused_fallbacks == [] and not any(counts.values())
        if (
            has_no_keys
            and self.has_published_identity
            and self._context.allow("publish identity", limits.KEY_REPLACEMENTS)
        ):
            self._is_identity_in_doubt = True

    def note_last_resort(self) -> None:
        self._store.set(stock_pool=min(self._pool() + limits.POOL_GROWTH, limits.POOL_MAX))

    @property
    def is_due(self) -> bool:
        return (
            not (self.has_published_identity and self.has_rotating_key and self._store.get("olm_fallback_published"))
            or self._is_identity_in_doubt
            or self._is_fallback_due()
            or self._must_withdraw_pq()
            or bool(self._store.get("withdraw_olm"))
            or any(self._shortfalls())
        )

    def publish(self) -> Flow[None]:
        # The first upload also gives fresh counts; a sync's may predate our last upload.
        yield from self._upload_lasting_keys()
        if self._store.get("withdraw_olm"):
            yield from self._withdraw(wire.OLM_KEY_ALGORITHM)
            self._store.set(withdraw_olm=False)
        if self._must_withdraw_pq():
            generation = self._prekeys.rotating.id
            yield from self._withdraw(wire.ONE_TIME_ALGORITHM)
            with self._store.transaction():
                if not self._store.get("withdraw_stock"):
                    self._store.set(stock_pool=self._pool() // 2)
                self._prekeys.retire_stock()
                self._store.set(withdraw_stock=generation != self._prekeys.rotating.id)
        olm_count, pq_count = self._shortfalls()
        if (olm_count or pq_count) and self._context.allow("stock refill", limits.REFILLS):
            yield from self._upload(
                {"one_time_keys": self._create_one_time_keys(olm_count, pq_count)}, may_repeat=False
            )

    def _upload_lasting_keys(self) -> Flow[None]:
        context, rotating = self._context, self._prekeys.rotating
        if self._is_fallback_due():
            account, key = context.keyring.create_olm_fallback_key(self._store.get("account"))
            self._store.set(
                account=account, olm_fallback=key, olm_fallback_date=context.now(), olm_fallback_published=False
            )
        fallback_keys: dict[str, Any] = {}
        again = self._is_identity_in_doubt
        if again or not self._store.get("olm_fallback_published"):
            fallback_keys |= self._olm_keys([{"key": self._store.get("olm_fallback"), "fallback": True}])
        if again or not self.has_rotating_key:
            fallback_keys[f"{wire.ROTATING_ALGORITHM}:{rotating.id.hex()}"] = encode_base64(rotating.encoded)
        body = {"fallback_keys": fallback_keys} if fallback_keys else {}
        if again or not self.has_published_identity:
            body["device_keys"] = self.device_keys()
        yield from self._upload(body, may_repeat=True)
        self._is_identity_in_doubt &= not again
        self.is_first_use |= not (self.has_published_identity or any((self.counts or {}).values()))
        self._store.set(identity_published=True, olm_fallback_published=True, stock_rotating_id=rotating.id)

    def _upload(self, body: dict[str, Any], *, may_repeat: bool) -> Flow[None]:
        answer = yield from call("POST", client_path("keys", "upload"), body, _Counts, may_repeat=may_repeat)
        self.counts = answer.one_time_key_counts

    def _withdraw(self, algorithm: str) -> Flow[None]:
        """The stock API cannot delete keys, so we claim our own."""
        me = self._context.me
        # Synapse holds at most 500 keys of an algorithm.
        for _ in range(min(self._count(algorithm), 500)):
            yield from claim_stock([(me.user_id, me.device_id)], algorithm)
        self.counts = {**(self.counts or {}), algorithm: 0}

    def device_keys(self) -> dict[str, Any]:
        me = self._context.me
        keys = {
            "user_id": me.user_id,
            "device_id": me.device_id,
            "algorithms": [wire.OLM, wire.MEGOLM],
            "keys": {f"curve25519:{me.device_id}": me.curve25519, f"ed25519:{me.device_id}": me.ed25519},
            wire.IDENTITY_FIELD: me.pq_identity,
        }
        return sign(self._context, [keys])[0]

    def _create_one_time_keys(self, olm_count: int, pq_count: int) -> dict[str, Any]:
        with self._store.transaction():
            account, olm_keys = self._context.keyring.create_olm_keys(self._store.get("account"), olm_count)
            self._store.set(account=account)
            pq_keys = self._prekeys.create_one_time(pq_count, serial=None)
        encoded = {f"{wire.ONE_TIME_ALGORITHM}:{key.id.hex()}": encode_base64(key.encoded) for key in pq_keys}
        return encoded | self._olm_keys([{"key": key} for key in olm_keys])

    def _olm_keys(self, keys: list[dict[str, Any]]) -> dict[str, Any]:
        # Named after the key, since a counter would collide with the keys of a lost store.
        return {f"{wire.OLM_KEY_ALGORITHM}:{key['key'][:11]}": key for key in sign(self._context, keys)}

    def _count(self, algorithm: str) -> int:
        return (self.counts or {}).get(algorithm, 0)

    def _pool(self) -> int:
        """With the module, only senders on other servers need this pool, so it starts empty."""
        return max(int(self._store.get("stock_pool", 0)), 0 if self._module.is_present else limits.POOL_MIN)

    def _shortfalls(self) -> tuple[int, int]:
        """How many Olm and PQ keys to add. A pool is refilled when it is half empty."""

        def shortfall(algorithm: str, pool: int) -> int:
            count = self._count(algorithm)
            return pool - count if self.counts is not None and count <= pool // 2 else 0

        return shortfall(wire.OLM_KEY_ALGORITHM, limits.OLM_POOL), shortfall(wire.ONE_TIME_ALGORITHM, self._pool())

    def _is_fallback_due(self) -> bool:
        date = self._store.get("olm_fallback_date")
        return date is None or (self._fallback_was_used and self._context.elapsed(date) >= limits.OLM_FALLBACK_PERIOD)

    def _must_withdraw_pq(self) -> bool:
        return bool(self._store.get("withdraw_stock")) or any(
            self._context.elapsed(created) >= limits.ONE_TIME_KEY_REPLACE_AGE
            for created, _ in self._prekeys.offered(via_module=False)
        )
