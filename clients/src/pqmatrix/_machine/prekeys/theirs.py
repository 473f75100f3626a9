"""Gets other devices' prekeys, from the module where it has them and otherwise by /keys/claim."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..._core import PrekeyInfo, verify_prekeys
from ..._types import strength
from ..base import kems, limits, wire
from ..base.flows import Flow, batches
from ..base.policy import Floor
from ..base.wire import KeyKind
from ..context import Part, logger
from ..homeserver.claims import claim_binary
from ..homeserver.module_api import ModuleApi
from ..identities.devices import Device
from ..identities.signers import Signers
from ..store.database import LIST, as_list


class PeerKey(NamedTuple):
    """A prekey whose signature has been checked."""

    encoded: bytes
    suite: int
    via_module: bool = False


@dataclass
class PeerKeys(Part):
    _module: ModuleApi
    _signers: Signers

    def withdraw(self, device: Device, date: int, key_ids: list[bytes]) -> None:
        """The device has rekeyed, with a rotating key of this date. Earlier ones may be in a thief's hands.

        The ids shut keys out whatever either clock said. The date covers a release that lists none.
        """
        self._store.run(
            """INSERT INTO rotating_keys (device, created) VALUES (?, ?) ON CONFLICT DO UPDATE
               SET created = excluded.created, key_id = NULL, prekey = NULL WHERE created < excluded.created""",
            device.id,
            min(date, self._context.now()) - 1,
        )
        listed = [key_id for key_id in key_ids[: limits.LISTED_WITHDRAWN_KEYS] if len(key_id) == wire.SHORT_ID_LENGTH]
        withdrawn = list(dict.fromkeys(listed + self._withdrawn(device)))[: limits.KEPT_WITHDRAWN_KEYS]
        self._store.run("REPLACE INTO withdrawn_keys VALUES (?, ?)", device.id, b"".join(withdrawn))
        if self._store.value("SELECT key_id FROM rotating_keys WHERE device = ?", device.id) in withdrawn:
            self._store.run("UPDATE rotating_keys SET key_id = NULL, prekey = NULL WHERE device = ?", device.id)

    def _withdrawn(self, device: Device) -> list[bytes]:
        return wire.short_ids(self._store.value("SELECT key_ids FROM withdrawn_keys WHERE device = ?", device.id))

    def refresh_rotating(self, devices: Sequence[Device], refreshed: set[int]) -> Flow[None]:
        """Ask for the current rotating keys, except of the devices in `refreshed`, which grows."""
        for batch in batches([device for device in devices if device.id not in refreshed]):
            local = [device for device in batch if self._module.reaches(device.user_id)]
            settled: set[int] = set()
            if local:
                sql = f"SELECT device, key_id FROM rotating_keys WHERE via_module AND device IN {LIST}"
                known = dict(self._store.run(sql, as_list(device.id for device in local)))
                query = [(d.user_id, d.device_id, known.get(d.id)) for d in local]
                keys = yield from self._module.keys("keys/rotating", query)
                settled = self._accept_rotating(_verify(local, keys), via_module=True)
                settled |= {d.id for d, key, asked in zip(local, keys, query, strict=True) if key is True and asked[2]}
            if rest := [device for device in batch if device.id not in settled]:
                claimed = yield from self._claim_stock(rest, wire.ROTATING_ALGORITHM)
                settled |= self._accept_rotating(claimed, via_module=False)
                self._forget_old_keys([device for device in rest if device.id not in settled])
            refreshed.update(device.id for device in batch)

    def for_wraps(
        self, devices: Sequence[Device], floor: Floor, refreshed: set[int]
    ) -> Flow[list[tuple[Device, PeerKey]]]:
        """The rotating key of each device that has a usable one."""
        yield from self.refresh_rotating(devices, refreshed)
        rows = self._store.run(
            f"""SELECT device, prekey, suite, via_module FROM rotating_keys JOIN devices ON id = device
                WHERE device IN {LIST} AND prekey NOT NULL""",
            as_list(device.id for device in devices),
        )
        keys = {row[0]: PeerKey(*row[1:]) for row in rows}
        return (yield from self._meeting(floor, [(d, keys[d.id]) for d in devices if d.id in keys]))

    def for_handshakes(
        self, devices: Sequence[Device], floor: Floor, refreshed: set[int]
    ) -> Flow[list[tuple[Device, PeerKey]]]:
        """A one-time key for each device, or else its rotating key. Devices with neither are left out."""
        local = [device for device in devices if self._module.reaches(device.user_id)]
        claimed = []
        if local:
            claimed = _verify(
                local, (yield from self._module.keys("keys/claim", [(d.user_id, d.device_id) for d in local]))
            )
            refreshed |= self._accept_rotating(claimed, via_module=True)
        answered = {device.id for device, _ in claimed}
        claimed += yield from self._claim_stock([d for d in devices if d.id not in answered], wire.ONE_TIME_ALGORITHM)
        one_time = [
            (device, PeerKey(key.encoded, key.suite))
            for device, key in claimed
            if key.kind == KeyKind.ONE_TIME
            and -limits.CLOCK_SKEW <= self._context.now() - key.created < limits.ONE_TIME_KEY_LIFETIME
        ]
        keys = yield from self._meeting(floor, one_time)
        supplied = {device.id for device, _ in keys}
        return keys + (yield from self.for_wraps([d for d in devices if d.id not in supplied], floor, refreshed))

    def _meeting(self, floor: Floor, keys: list[tuple[Device, PeerKey]]) -> Flow[list[tuple[Device, PeerKey]]]:
        keys = [(d, key) for d, key in keys if strength(key.suite) >= floor.strength and kems.is_available(key.suite)]
        return (yield from self._signers.keep_attested(keys)) if floor.authenticated else keys

    def _claim_stock(self, devices: Sequence[Device], algorithm: str) -> Flow[list[tuple[Device, PrekeyInfo]]]:
        return _verify(devices, (yield from claim_binary(devices, algorithm)))

    def _accept_rotating(self, keys: list[tuple[Device, PrekeyInfo]], *, via_module: bool) -> set[int]:
        """Keep each key unless it is withdrawn or we know a later one. Returns the devices whose key is now that."""
        accepted = set()
        with self._store.transaction(durable=False):
            for device, key in keys:
                known = self._store.run("SELECT created, key_id FROM rotating_keys WHERE device = ?", device.id)
                date, known_id = known[0] if known else (-1, None)
                if key.kind != KeyKind.ROTATING or (key.created <= date and key.id != known_id):
                    continue
                if key.id != known_id and key.id in self._withdrawn(device):
                    continue
                # A date in the future would shut out every key made after the owner mends its clock.
                date = max(date, min(key.created, self._context.now()))
                self._store.run(
                    "REPLACE INTO rotating_keys VALUES (?, ?, ?, ?, ?)",
                    device.id,
                    date,
                    key.id,
                    via_module,
                    key.encoded,
                )
                self._store.run("UPDATE devices SET suite = ? WHERE id = ?", key.suite, device.id)
                accepted.add(device.id)
        return accepted

    def _forget_old_keys(self, unanswered: list[Device]) -> None:
        """While a server is down we go on with the key that we have, as long as its owner must keep it."""
        oldest = self._context.now() - limits.SECRET_GRACE
        self._store.run_many(
            "UPDATE rotating_keys SET prekey = NULL, via_module = 0 WHERE device = ? AND created < ?",
            ((device.id, oldest) for device in unanswered),
        )


def _verify(devices: Sequence[Device], keys: Sequence[object]) -> list[tuple[Device, PrekeyInfo]]:
    offered = [(device, key) for device, key in zip(devices, keys, strict=True) if isinstance(key, bytes)]
    results = verify_prekeys([(device.descriptor, key) for device, key in offered])
    if None in results:
        logger.warning("The server gave %d prekeys that fail verification", results.count(None))
    return [(device, result) for (device, _), result in zip(offered, results, strict=True) if result]
