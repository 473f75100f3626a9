"""A room's pre-shared keys: who holds each, and which one a sender may use.

An explicit rekey rules out the epochs whose author did not know of it. A date cannot show what an author knew:
clocks are wrong, and servers are cut off from each other. So an epoch's header names the rekeys that its author
had heard of.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from ..._types import SUITES, strength
from ..base import kems, limits, wire
from ..base.flows import Flow
from ..context import Part
from ..homeserver.module_api import ModuleApi
from ..rooms.state import Rooms
from ..store.devices import Device
from ..store.epochs import Epoch, Rekey
from ..store.rooms import Room


@dataclass
class Epochs(Part):
    _module: ModuleApi
    _rooms: Rooms

    def draw(self, room_id: str, suite: int, roster: bytes, rekeys: Sequence[Rekey] = ()) -> Epoch:
        """A new epoch of ours, not yet stored."""
        now, roster_hash = self._context.now(), wire.roster_hash(roster)
        names = b"".join(rekey.name for rekey in rekeys[: limits.NAMED_REKEYS])
        header = wire.encode_header(wire.EpochHeader(room_id, self._context.me.digest, now, suite, roster_hash, names))
        epoch_id, secret = self._context.keyring.create_epoch(header)
        return Epoch(epoch_id, room_id, suite, now, now, header, secret, roster_hash, roster, ours=True, vouched=True)

    def create(self, room: Room, recipients: Sequence[Device]) -> Epoch:
        """A FULL rekey. Its suite is the weakest that the PSK will be wrapped under."""
        own_suite = SUITES[self._context.settings.kem]
        suite = min((device.suite for device in recipients if device.suite), key=strength, default=own_suite)
        if strength(suite) < room.min_strength:
            suite = kems.STRONGEST
        epoch = self.draw(room.room_id, suite, self._roster_of(recipients), self._binding_rekeys(room))
        epoch = epoch._replace(authenticated=room.is_authenticated, after_rekey=self._store.rekeys.latest_id())
        self._store.epochs.add(epoch)
        return epoch

    def add(self, epoch_id: bytes, header: bytes, secret: bytes, roster: bytes | None) -> Epoch:
        """Store someone else's epoch, whose commitment has been checked."""
        fields, now = wire.decode_header(header), self._context.now()
        epoch = Epoch(
            id=epoch_id,
            room_id=fields.room_id,
            suite=fields.suite,
            started=min(fields.created, now),
            created=now,
            header=header,
            secret=secret,
            roster_hash=fields.roster_hash,
            retired=fields.created > now + limits.CLOCK_SKEW,
            authenticated=self._rooms.get(fields.room_id).is_authenticated,
        )
        self._store.epochs.add(epoch)
        if roster:
            self._store.epochs.set_roster(fields.room_id, roster)
        return self._store.epochs.get(epoch_id) or epoch

    def vouch(self, epoch: Epoch, holder: Device) -> None:
        """A pairwise message proved that its sender holds the epoch. Until then we would not send under it.

        A holder who is no recipient rules the epoch out, which costs us a FULL rekey. So a user can name only a
        few for epochs that are in use. That hides nothing: whoever leaks a PSK need not tell us at all.
        """
        rows = self._store.epochs
        is_known = rows.is_holder(epoch.id, holder.digest) or holder.digest in wire.decode_roster(epoch.roster or b"")
        is_free = is_known or not epoch.vouched or self._is_recipient(epoch.room_id, holder)
        if is_free or self._throttles.allow(f"holder {holder.user_id} {epoch.room_id}", limits.UNKNOWN_HOLDERS):
            rows.vouch(epoch.id)
            rows.add_holders(epoch.id, [holder.digest])

    def holders(self, epoch: Epoch) -> set[bytes]:
        """The digests of its roster, and of the devices that we gave the PSK or saw use it."""
        return wire.decode_roster(epoch.roster or b"") | self._store.epochs.holders(epoch.id)

    def lacking_psk(self, epoch: Epoch, devices: Sequence[Device]) -> list[Device]:
        """The devices that still need this epoch's PSK from us. Another author has wrapped it for its roster."""
        if not devices:
            return []
        served = self._store.epochs.holders(epoch.id, surely=True)
        if not epoch.ours:
            served |= wire.decode_roster(epoch.roster or b"")
        return [device for device in devices if device.digest not in served]

    def has_expired(self, epoch: Epoch) -> bool:
        return self._context.elapsed(epoch.started) >= limits.EPOCH_LIFETIME

    def fits(self, epoch: Epoch, room: Room, recipients: Sequence[Device]) -> bool:
        """Whether this epoch may seal a session for these devices. True is provisional until we have its roster."""
        weaker = [device for device in recipients if 0 < strength(device.suite) < strength(epoch.suite)]
        digests = {self._context.me.digest, *(device.digest for device in recipients)}
        rekeys = self._binding_rekeys(room)
        return (
            not (epoch.retired or self.has_expired(epoch))
            # It meets the room's policy.
            and strength(epoch.suite) >= room.min_strength
            and epoch.authenticated >= room.is_authenticated
            # Nobody else holds it.
            and self.holders(epoch) <= digests
            # It needs no wrap under a weaker KEM than its header says.
            and not self.lacking_psk(epoch, weaker)
            # No thief whom a rekey has locked out can hold it.
            and _follows(epoch, rekeys)
            and _has_on_roster(epoch, digests.intersection(rekey.digest for rekey in rekeys))
        )

    def choose(self, room: Room, recipients: Sequence[Device], without_roster: set[bytes]) -> Epoch | None:
        """The newest epoch that fits, which is how concurrent senders come to agree.

        It may lack its roster, unless that roster's hash is in `without_roster`.
        """
        # If nobody came or went, we can work the roster out.
        self._store.epochs.set_roster(room.room_id, self._roster_of(recipients))
        rekeys = self._binding_rekeys(room)
        following = (epoch for epoch in self._store.epochs.candidates(room.room_id) if _follows(epoch, rekeys))
        newest = islice(following, limits.EPOCH_CANDIDATES)
        usable = (epoch for epoch in newest if epoch.roster or epoch.roster_hash not in without_roster)
        return next((epoch for epoch in usable if self.fits(epoch, room, recipients)), None)

    def fetch_roster(self, epoch: Epoch) -> Flow[None]:
        if self._module.is_present and (roster := (yield from self._module.roster(epoch.roster_hash))):
            self._store.epochs.set_roster(epoch.room_id, roster)

    def _is_recipient(self, room_id: str, device: Device) -> bool:
        is_member = self._store.rooms.has_recipient_user(self._rooms.get(room_id), device.user_id)
        return is_member and device.may_get_keys

    def _binding_rekeys(self, room: Room) -> list[Rekey]:
        return self._store.rekeys.binding(room, self._context.me.user_id)

    def _roster_of(self, recipients: Sequence[Device]) -> bytes:
        return wire.encode_roster([self._context.me.digest, *(device.digest for device in recipients)])


def _follows(epoch: Epoch, rekeys: Sequence[Rekey]) -> bool:
    """Whether the epoch's author knew of each rekey, and so wrapped to none of the keys that it withdrew."""
    others = [rekey for rekey in rekeys if rekey.id > epoch.after_rekey and rekey.epoch_id != epoch.id]
    return not others or {rekey.name for rekey in others} <= {*wire.short_ids(wire.decode_header(epoch.header).rekeys)}


def _has_on_roster(epoch: Epoch, digests: set[bytes]) -> bool:
    """Any holder may wrap for a device that is not on the roster, also one who never heard of its rekey."""
    return not (digests and epoch.roster) or digests <= wire.decode_roster(epoch.roster or b"")
