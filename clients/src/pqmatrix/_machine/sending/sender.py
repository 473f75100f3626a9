"""Decides which Megolm session a message may use, and who is owed its key."""

from dataclasses import dataclass
from typing import Any

from unpaddedbase64 import encode_base64

from ..._types import Blocker, Obstacle
from ..base import limits, wire
from ..base.encrypted_event import encode_plaintext, public_part
from ..base.flows import Flow, RequestFailed
from ..base.policy import PolicyError
from ..context import Part
from ..group.epochs import Epoch, Epochs
from ..group.inbound import RoomKeys
from ..group.labels import Label, Scope
from ..group.outbound import Outbound, Session
from ..group.rekeys import Rekeys
from ..identities.device_lists import DeviceLists
from ..identities.devices import Devices, Trust
from ..identities.signers import OURSELVES, Signers
from ..pairwise.queue import Outbox
from ..prekeys.ours import Prekeys
from ..prekeys.theirs import PeerKeys
from ..rooms.recipients import Audience, UnverifiedDevice
from ..rooms.state import Room, Rooms
from ..rooms.tracker import RoomTracker
from .delivery import Delivery
from .unreachable_users import AbsentReaders

_WITHHELD_CODES = {None: "m.blacklisted", Obstacle.IDENTITY_CHANGED: "m.unverified", Obstacle.REPLACED: "m.unverified"}


@dataclass
class Sender(Part):
    _devices: Devices
    _device_lists: DeviceLists
    _rooms: Rooms
    _tracker: RoomTracker
    _prekeys: Prekeys
    _peer_keys: PeerKeys
    _epochs: Epochs
    _rekeys: Rekeys
    _outbound: Outbound
    _room_keys: RoomKeys
    _delivery: Delivery
    _outbox: Outbox
    _absent: AbsentReaders
    _signers: Signers

    def prepare(self, room_id: str, *, ignore_unverified: bool, rekey: bool = False) -> Flow[Session]:
        """Return a session that exactly the room's readers hold or are owed.

        A sync can change the room during any request. So after each one everything is judged again,
        and the session is returned only from a round that made none.
        """
        refreshed: set[int] = set()
        without_roster: set[bytes] = set()
        self._end_if_worn_out(self._rooms.get(room_id))
        is_delivered, as_of = False, self._tracker.last_sync
        for _ in range(limits.SEND_STEPS):
            room = self._rooms.get(room_id)
            if self._needs_loading(room, as_of):
                yield from self._load(room, as_of)
                continue
            self._absent.admit()
            audience = self._trusted_audience(room, ignore_unverified)
            session, epoch = (
                (None, None) if rekey else self._reusable(room, audience, without_roster, ignore_unverified)
            )
            if epoch and not epoch.roster:
                without_roster.add(epoch.roster_hash)
                yield from self._epochs.fetch_roster(epoch)
                continue
            served = self._outbound.readers(session) if session else set()
            newcomers = [device for device in audience.post_quantum if device.id not in served]
            to_wrap = self._epochs.lacking_psk(epoch, newcomers) if epoch else newcomers
            # A new session is also the moment to see whether a weak device has changed its KEM.
            to_check = to_wrap if session else to_wrap + audience.weak
            if any(device.id not in refreshed for device in to_check):
                yield from self._peer_keys.refresh_rotating(to_check, refreshed)
                continue
            with self._store.transaction():
                session = session or self._start_session(room, audience, epoch, rekey=rekey)
                readers = [device for device in audience.readers if device.id not in served]
                self._outbound.add_readers(session, readers)
                self._absent.record(session, self._rooms.readers(room), ignore_unverified=ignore_unverified)
                self._withhold(session, audience)
            rekey = False
            if not readers and self._outbox.is_empty and (is_delivered or not self._delivery.is_due(session)):
                return session
            yield from self._context.pause()
            yield from self._delivery.deliver(session, refreshed)
            yield from self._outbox.flush()
            is_delivered = True
        raise RequestFailed(f"The members of {room_id} kept changing while its key was being shared")

    def encrypt(self, session: Session, event_type: str, content: dict[str, Any]) -> dict[str, Any]:
        me = self._context.me
        epoch = self._epochs.get(session.epoch_id) if session.post_quantum else None
        plaintext = encode_plaintext(session.room_id, event_type, content, epoch.suite if epoch else 0)
        encrypted: dict[str, Any] = {
            "algorithm": wire.MEGOLM,
            "sender_key": me.curve25519,
            "device_id": me.device_id,
            "session_id": session.session_id,
            "ciphertext": self._outbound.encrypt(session, plaintext),
        }
        if session.signed:
            signature = self._context.keyring.sign_event((session.room_id, session.session_id, encrypted["ciphertext"]))
            encrypted[wire.SIGNATURE_FIELD] = encode_base64(signature)
        # Stock clients read the relation from here, so a classical session shows all of it.
        relation = content.get("m.relates_to")
        if relation := public_part(relation) if session.post_quantum else relation:
            encrypted["m.relates_to"] = relation
        return {**encrypted, wire.MARKER_FIELD: 1} if session.post_quantum else encrypted

    def blockers(self, room_id: str) -> Flow[list[Blocker]]:
        room = yield from self._tracker.bring_up_to_date(room_id)
        yield from self._device_lists.refresh(self._rooms.readers(room))
        audience = self._audience(room)
        yield from self._peer_keys.refresh_rotating(
            [d for d in audience.post_quantum if not d.suite] + audience.weak, set()
        )
        audience = self._audience(room)
        if room.is_authenticated:
            unattested = yield from self._signers.without_attestation(audience.post_quantum)
            audience.excluded += [(device, Obstacle.UNATTESTED) for device in unattested]
        absent = self._device_lists.unanswered(self._rooms.readers(room))
        return audience.blockers + [Blocker(user_id, "", Obstacle.NO_DEVICE_LIST) for user_id in absent]

    def _needs_loading(self, room: Room, as_of: int) -> bool:
        return not self._tracker.is_current(room, as_of) or bool(self._device_lists.stale(self._rooms.readers(room)))

    def _load(self, room: Room, as_of: int) -> Flow[None]:
        if self._tracker.is_current(room, as_of):
            yield from self._device_lists.refresh(self._rooms.readers(room))
        else:
            yield from self._tracker.fetch(room)

    def _audience(self, room: Room) -> Audience:
        return Audience.of(room, self._devices.listed(self._rooms.readers(room)))

    def _trusted_audience(self, room: Room, ignore_unverified: bool) -> Audience:
        if room.unknown_policy:
            raise PolicyError(f"This release does not understand the policy of {room.room_id}: {room.unknown_policy}")
        audience = self._audience(room)
        if undecided := [
            device for device in audience.readers if device.is_undecided(authenticated=room.is_authenticated)
        ]:
            if not ignore_unverified:
                raise UnverifiedDevice(undecided[0])
            self._devices.set_trust([device for device in undecided if device.trust == Trust.UNSET], Trust.IGNORED)
        return audience

    def _end_if_worn_out(self, room: Room) -> None:
        session = self._outbound.live(room.room_id)
        if session and (
            session.next_index >= (room.rotation_messages or limits.ROTATION_MESSAGES)
            or self._context.elapsed(session.created) >= (room.rotation_period or limits.ROTATION_PERIOD)
        ):
            self._outbound.end(room.room_id)

    def _reusable(
        self, room: Room, audience: Audience, without_roster: set[bytes], ignore_unverified: bool
    ) -> tuple[Session | None, Epoch | None]:
        if session := self._outbound.live(room.room_id):
            epoch = self._epochs.get(session.epoch_id)
            if (
                epoch
                and self._epochs.fits(epoch, room, audience.post_quantum)
                and bool(session.post_quantum) != bool(audience.classical)
                and session.signed == room.is_authenticated
                and self._outbound.readers(session) <= {device.id for device in audience.readers}
                and self._absent.allows_reuse(session, room, ignore_unverified=ignore_unverified)
            ):
                return session, epoch
        return None, self._epochs.choose(room, audience.post_quantum, without_roster)

    def _start_session(self, room: Room, audience: Audience, epoch: Epoch | None, *, rekey: bool) -> Session:
        epoch = epoch or self._epochs.create(room, audience.post_quantum)
        if rekey:
            self._rekeys.remember(room.room_id, epoch.id, self._context.me.user_id, self._context.me.digest)
            self._prekeys.withdraw_former()
        session, key = self._outbound.start(
            room.room_id, epoch.id, post_quantum=not audience.classical, signed=room.is_authenticated
        )
        signer = OURSELVES if session.signed else None
        label = Label(epoch.suite, True, signer, Scope.DECLARING_EVENTS) if session.post_quantum else Label()
        self._room_keys.add(room.room_id, self._context.origin, key, label)
        return session

    def _withhold(self, session: Session, audience: Audience) -> None:
        """Tell each excluded device once for each session."""
        notices = []
        # A downgraded identity shares its address with the pinned one, which may be reading.
        reading = {(device.user_id, device.device_id) for device in audience.readers} if audience.excluded else set()
        for device, obstacle in audience.excluded:
            is_new = self._store.run(
                "INSERT OR IGNORE INTO withheld_sent VALUES (?, ?) RETURNING 1", session.id, device.id
            )
            if is_new and (device.user_id, device.device_id) not in reading:
                content = {
                    "algorithm": wire.MEGOLM,
                    "room_id": session.room_id,
                    "session_id": session.session_id,
                    "sender_key": self._context.me.curve25519,
                    "from_device": self._context.me.device_id,
                    "code": _WITHHELD_CODES.get(obstacle, "m.unauthorised"),
                    "reason": f"No key was sent: {obstacle.value if obstacle else 'the sender blocks the device'}.",
                }
                notices.append((device, content))
        self._outbox.add("m.room_key.withheld", notices)
