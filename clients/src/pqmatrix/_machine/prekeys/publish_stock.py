"""Our keys on the stock route: device keys, Olm's keys, the rotating key, and a PQ pool where needed."""

from dataclasses import dataclass
from typing import Any

from msgspec import Struct
from unpaddedbase64 import encode_base64

from ..base import limits, wire
from ..base.flows import Flow, call, client_path
from ..context import Part
from ..homeserver.claims import Claims
from ..homeserver.module_api import ModuleApi
from ..identities.signatures import sign
from .ours import Prekeys


class _Counts(Struct):
    one_time_key_counts: dict[str, wire.Time]


@dataclass
class StockPublisher(Part):
    _prekeys: Prekeys
    _module: ModuleApi
    _claims: Claims

    def __post_init__(self) -> None:
        super().__post_init__()
        # Unknown until the server has told us.
        self.counts: dict[str, int] | None = None
        self._fallback_was_used = False
        self._is_identity_in_doubt = False
        # Whether we found that no earlier program has published keys under this device id.
        self.is_first_use = False

    @property
    def has_published_identity(self) -> bool:
        return self._state.identity_published

    @property
    def has_rotating_key(self) -> bool:
        return self._state.stock_rotating_id == self._state.rotating_id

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
            and self._throttles.allow("publish identity", limits.KEY_REPLACEMENTS)
        ):
            self._is_identity_in_doubt = True

    def note_last_resort(self) -> None:
        self._state.stock_pool = min(self._pool() + limits.POOL_GROWTH, limits.POOL_MAX)

    def note_rotating_key(self, key_id: bytes) -> None:
        """The module has published it here for us."""
        self._state.stock_rotating_id = key_id

    @property
    def is_due(self) -> bool:
        return (
            not (self.has_published_identity and self.has_rotating_key and self._state.olm_fallback_published)
            or self._is_identity_in_doubt
            or self._state.announcement_due
            or self._is_fallback_due()
            or self._must_withdraw_pq()
            or self._state.withdraw_olm
            or any(self._shortfalls())
        )

    def publish(self) -> Flow[None]:
        # The first upload also gives fresh counts; a sync's may predate our last upload.
        yield from self._upload_lasting_keys()
        if self._state.announcement_due:
            yield from self._announce()
        if self._state.withdraw_olm:
            yield from self._withdraw(wire.OLM_KEY_ALGORITHM)
            self._state.withdraw_olm = False
        if self._must_withdraw_pq():
            generation = self._state.rotating_id
            yield from self._withdraw(wire.ONE_TIME_ALGORITHM)
            with self._store.transaction():
                if not self._state.withdraw_stock:
                    self._state.stock_pool = self._pool() // 2
                self._store.prekeys.retire_stock(self._context.now())
                self._state.withdraw_stock = generation != self._state.rotating_id
        olm_count, pq_count = self._shortfalls()
        if (olm_count or pq_count) and self._throttles.allow("stock refill", limits.REFILLS):
            yield from self._upload(
                {"one_time_keys": self._create_one_time_keys(olm_count, pq_count)}, may_repeat=False
            )

    def _announce(self) -> Flow[None]:
        """The certificate goes first, since new device keys make peers come for it."""
        announcement, certificate = self._state.announcement, self._state.certificate
        if certificate:
            name = f"{wire.CERTIFICATE_ALGORITHM}:{self._state.certified_by[:8].hex()}"
            yield from self._upload({"fallback_keys": {name: encode_base64(certificate)}}, may_repeat=True)
        yield from self._upload({"device_keys": self.device_keys()}, may_repeat=True)
        self._state.announcement_due = announcement != self._state.announcement

    def _upload_lasting_keys(self) -> Flow[None]:
        state, rotating = self._state, self._prekeys.rotating
        if self._is_fallback_due():
            with self._store.transaction():
                state.account, state.olm_fallback = self._context.keyring.create_olm_fallback_key(state.account)
                state.olm_fallback_date, state.olm_fallback_published = self._context.now(), False
        fallback_keys: dict[str, Any] = {}
        again = self._is_identity_in_doubt
        if again or not self._state.olm_fallback_published:
            fallback_keys |= self._olm_keys([{"key": self._state.olm_fallback, "fallback": True}])
        if again or not self.has_rotating_key:
            fallback_keys[f"{wire.ROTATING_ALGORITHM}:{rotating.id.hex()}"] = encode_base64(rotating.encoded)
        body = {"fallback_keys": fallback_keys} if fallback_keys else {}
        if again or not self.has_published_identity:
            body["device_keys"] = self.device_keys()
        yield from self._upload(body, may_repeat=True)
        self._is_identity_in_doubt &= not again
        self.is_first_use |= not (self.has_published_identity or any((self.counts or {}).values()))
        with self._store.transaction():
            state.identity_published = state.olm_fallback_published = True
            state.stock_rotating_id = rotating.id
            state.announcement_due |= again and bool(state.certificate)

    def _upload(self, body: dict[str, Any], *, may_repeat: bool) -> Flow[None]:
        answer = yield from call("POST", client_path("keys", "upload"), body, _Counts, may_repeat=may_repeat)
        self.counts = answer.one_time_key_counts

    def _withdraw(self, algorithm: str) -> Flow[None]:
        """The stock API cannot delete keys, so we claim our own."""
        # Synapse holds at most 500 keys of an algorithm.
        for _ in range(min(self._count(algorithm), 500)):
            yield from self._claims.own(algorithm)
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
        [signed] = sign(self._context, [keys])
        if announcement := self._state.announcement:
            signed["signatures"][me.user_id][wire.ANNOUNCEMENT_KEY] = announcement
        return signed

    def _create_one_time_keys(self, olm_count: int, pq_count: int) -> dict[str, Any]:
        with self._store.transaction():
            account, olm_keys = self._context.keyring.create_olm_keys(self._state.account, olm_count)
            self._state.account = account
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
        pool = self._state.stock_pool
        return pool if self._module.is_present else max(pool or limits.POOL_START, limits.POOL_MIN)

    def _shortfalls(self) -> tuple[int, int]:
        """How many Olm and PQ keys to add. A pool is refilled when it is half empty."""

        def shortfall(algorithm: str, pool: int) -> int:
            count = self._count(algorithm)
            return pool - count if self.counts is not None and count <= pool // 2 else 0

        return shortfall(wire.OLM_KEY_ALGORITHM, limits.OLM_POOL), shortfall(wire.ONE_TIME_ALGORITHM, self._pool())

    def _is_fallback_due(self) -> bool:
        date = self._state.olm_fallback_date
        return date is None or (self._fallback_was_used and self._context.elapsed(date) >= limits.OLM_FALLBACK_PERIOD)

    def _must_withdraw_pq(self) -> bool:
        return self._state.withdraw_stock or any(
            self._context.elapsed(created) >= limits.ONE_TIME_KEY_REPLACE_AGE
            for created, _ in self._store.prekeys.offered(via_module=False)
        )
