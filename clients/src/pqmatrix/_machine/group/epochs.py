"""A room's pre-shared keys: who holds each, and which one a sender may use."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from ..._types import SUITES, strength
from ..base import kems, limits, wire
from ..base.flows import Flow
from ..context import Part
from ..homeserver.module_api import ModuleApi
from ..identities.devices import Device
from ..rooms.state import Room, Rooms
from .rekeys import Rekey, Rekeys


class Epoch(NamedTuple):
    id: bytes
    room_id: str
    suite: int
    started: int
    created: int
    ours: bool
    vouched: bool
    retired: bool
    header: bytes
    secret: bytes
    roster_hash: bytes
    roster: bytes | None
    authenticated: bool = False
    after_rekey: int = 0

    def grant(self, wrap: bytes) -> wire.Grant:
        is_small = 0 < len(self.roster or b"") <= limits.INLINE_ROSTER_DEVICES * wire.DIGEST_LENGTH
        return wire.Grant(self.header, wrap, self.roster if is_small else None)


@dataclass
class Epochs(Part):
    _module: ModuleApi
    _rooms: Rooms
    _rekeys: Rekeys

    def get(self, epoch_id: bytes) -> Epoch | None:
        rows = self._store.run("SELECT * FROM epochs WHERE id = ?", epoch_id)
        return Epoch(*rows[0]) if rows else None

    def draw(self, room_id: str, suite: int, roster: bytes, rekeys: Sequence[Rekey] = ()) -> Epoch:
        """A new epoch of ours, not yet stored."""
        now, roster_hash = self._context.now(), wire.roster_hash(roster)
        names = b"".join(rekey.name for rekey in rekeys[: limits.NAMED_REKEYS])
        header = wire.encode_header(wire.EpochHeader(room_id, self._context.me.digest, now, suite, roster_hash, names))
        epoch_id, secret = self._context.keyring.create_epoch(header)
        return Epoch(epoch_id, room_id, suite, now, now, True, True, False, header, secret, roster_hash, roster)

    def create(self, room: Room, readers: Sequence[Device]) -> Epoch:
        """A FULL rekey. Its suite is the weakest that the PSK will be wrapped under."""
        own_suite = SUITES[self._context.settings.kem]
        suite = min((device.suite for device in readers if device.suite), key=strength, default=own_suite)
        if strength(suite) < room.min_strength:
            suite = kems.STRONGEST
        epoch = self.draw(room.room_id, suite, self._roster_of(readers), self._rekeys.binding(room))
        epoch = epoch._replace(authenticated=room.is_authenticated, after_rekey=self._rekeys.latest_id())
        self._insert(epoch)
        return epoch

    def add(self, epoch_id: bytes, header: bytes, secret: bytes, roster: bytes | None) -> Epoch:
        """Store someone else's epoch, whose commitment has been checked."""
        fields, now = wire.decode_header(header), self._context.now()
        is_from_future = fields.created > now + limits.CLOCK_SKEW
        started = min(fields.created, now)
        self._insert(
            Epoch(
                epoch_id,
                fields.room_id,
                fields.suite,
                started,
                now,
                False,
                False,
                is_from_future,
                header,
                secret,
                fields.roster_hash,
                None,
                self._rooms.get(fields.room_id).is_authenticated,
            )
        )
        if roster:
            self._set_roster(fields.room_id, roster)
        return Epoch(*self._store.run("SELECT * FROM epochs WHERE id = ?", epoch_id)[0])

    def retire(self, epoch_id: bytes) -> None:
        """We still read under it, but never send."""
        self._store.run("UPDATE epochs SET retired = 1 WHERE id = ?", epoch_id)

    def add_holders(self, epoch: Epoch, devices: Iterable[Device], *, has_psk: bool = True) -> None:
        self._store.run_many("REPLACE INTO holders VALUES (?, ?, ?)", ((epoch.id, d.digest, has_psk) for d in devices))

    def has_granted(self, epoch: Epoch) -> bool:
        return bool(self._store.run("SELECT 1 FROM holders WHERE epoch = ? AND has_psk LIMIT 1", epoch.id))

    def vouch(self, epoch: Epoch, holder: Device) -> None:
        """A pairwise message proved that its sender holds the epoch. Until then we would not send with it."""
        self._store.run("UPDATE epochs SET vouched = 1 WHERE id = ? AND NOT vouched", epoch.id)
        self.add_holders(epoch, [holder])

    def doubt_holder(self, epoch_id: bytes, device: Device) -> None:
        """Our wrap may have been lost. The device still counts as a holder, but is wrapped for again."""
        self._store.run("UPDATE holders SET has_psk = 0 WHERE epoch = ? AND digest = ?", epoch_id, device.digest)

    def holders(self, epoch: Epoch) -> set[bytes]:
        known = self._store.column("SELECT digest FROM holders WHERE epoch = ?", epoch.id)
        return wire.decode_roster(epoch.roster or b"").union(known)

    def lacking_psk(self, epoch: Epoch, devices: Sequence[Device]) -> list[Device]:
        """The devices that still need this epoch's PSK from us. Another author has wrapped it for its roster."""
        if not devices:
            return []
        served = set(self._store.column("SELECT digest FROM holders WHERE epoch = ? AND has_psk", epoch.id))
        if not epoch.ours:
            served |= wire.decode_roster(epoch.roster or b"")
        return [device for device in devices if device.digest not in served]

    def fits(self, epoch: Epoch, room: Room, readers: Sequence[Device]) -> bool:
        """Whether this epoch may seal a session for these devices. True is provisional until we have its roster."""
        weaker = [device for device in readers if 0 < strength(device.suite) < strength(epoch.suite)]
        digests = {self._context.me.digest, *(device.digest for device in readers)}
        rekeys = self._rekeys.binding(room)
        return (
            not epoch.retired
            and self._context.elapsed(epoch.started) < limits.EPOCH_LIFETIME
            and strength(epoch.suite) >= room.min_strength
            and epoch.authenticated >= room.is_authenticated
            and self.holders(epoch) <= digests
            and not self.lacking_psk(epoch, weaker)
            and _follows(epoch, rekeys)
            and _has_on_roster(epoch, digests.intersection(rekey.digest for rekey in rekeys))
        )

    def choose(self, room: Room, readers: Sequence[Device], without_roster: set[bytes]) -> Epoch | None:
        """The newest epoch that fits, which is how concurrent senders come to agree. It may lack its roster."""
        # If nobody came or went, we can work the roster out.
        self._set_roster(room.room_id, self._roster_of(readers))
        rows = self._store.run(
            "SELECT * FROM epochs WHERE room_id = ? AND vouched AND NOT retired ORDER BY started DESC, id", room.room_id
        )
        rekeys = self._rekeys.binding(room)
        newest = islice((e for e in map(Epoch._make, rows) if _follows(e, rekeys)), limits.EPOCH_CANDIDATES)
        usable = (epoch for epoch in newest if epoch.roster or epoch.roster_hash not in without_roster)
        return next((epoch for epoch in usable if self.fits(epoch, room, readers)), None)

    def fetch_roster(self, epoch: Epoch) -> Flow[None]:
        if self._module.is_present and (roster := (yield from self._module.roster(epoch.roster_hash))):
            self._set_roster(epoch.room_id, roster)

    def _roster_of(self, readers: Sequence[Device]) -> bytes:
        return wire.encode_roster([self._context.me.digest, *(device.digest for device in readers)])

    def _set_roster(self, room_id: str, roster: bytes) -> None:
        self._store.run(
            "UPDATE epochs SET roster = ? WHERE room_id = ? AND roster_hash = ? AND roster IS NULL",
            roster,
            room_id,
            wire.roster_hash(roster),
        )

    def _insert(self, epoch: Epoch) -> None:
        self._store.run("INSERT OR IGNORE INTO epochs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *epoch)


def _follows(epoch: Epoch, rekeys: Sequence[Rekey]) -> bool:
    """Whether the epoch's author knew of each rekey, and so wrapped to none of the keys that it withdrew."""
    others = [rekey for rekey in rekeys if rekey.id > epoch.after_rekey and rekey.epoch_id != epoch.id]
    return not others or {rekey.name for rekey in others} <= {*wire.short_ids(wire.decode_header(epoch.header).rekeys)}


def _has_on_roster(epoch: Epoch, digests: set[bytes]) -> bool:
    """Any holder may wrap for a device that is not on the roster, also one who never heard of its rekey."""
    return not (digests and epoch.roster) or digests <= wire.decode_roster(epoch.roster or b"")
