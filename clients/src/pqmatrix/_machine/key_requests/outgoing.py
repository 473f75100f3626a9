"""Recovery, the asking side: requests for what we are missing, and the answers to them.

Each request to a post-quantum device carries a fresh KEM key, and answers are sealed to it, so that
someone with an old copy of our store cannot read them.
"""

from collections import defaultdict
from dataclasses import dataclass

from unpaddedbase64 import decode_base64

from ..._core import StoredKey
from ..base import limits, wire
from ..base.flows import Flow
from ..base.policy import Floor
from ..base.wire import Origin, Subject
from ..context import Part
from ..group.inbound import RoomKeys
from ..group.labels import Label, Scope
from ..identities.device_lists import DeviceLists
from ..identities.devices import Device, Devices, Listing, Pin, Trust
from ..identities.signers import Signers
from ..pairwise.channels import Channels
from ..pairwise.olm import Olm, OlmMessage
from ..pairwise.queue import Outbox
from ..prekeys.ours import Prekeys
from ..receiving.sealed_keys import Unsealer, origin_of
from ..rooms.state import Rooms
from ..store.outgoing_requests import Want, Wants


@dataclass
class Asking(Part):
    _devices: Devices
    _device_lists: DeviceLists
    _prekeys: Prekeys
    _channels: Channels
    _olm: Olm
    _outbox: Outbox
    _wants: Wants
    _unsealer: Unsealer
    _room_keys: RoomKeys
    _rooms: Rooms
    _signers: Signers

    def ask(self) -> Flow[None]:
        due = self._wants.due()
        if not due:
            return
        to_senders = [want for want in due if want.ask_sender]
        for user_id in {want.user_id for want in to_senders if not self._source_devices(want)}:
            self._device_lists.doubt(user_id)
        yield from self._device_lists.refresh({self._context.me.user_id, *(want.user_id for want in to_senders)})
        own = self._devices.own_verified()
        # Apart, since a device with no authenticated channel can still answer for other rooms.
        plan: defaultdict[tuple[Device, bool], list[Want]] = defaultdict(list)
        for want in due:
            for device in {*self._source_devices(want), *(own if want.subject == Subject.SESSION else [])}:
                plan[device, self._rooms.get(want.room_id).is_authenticated].append(want)
        asked = set()
        for (device, authenticated), wants in plan.items():
            wants = sorted(wants, key=lambda want: -want.subject)[: limits.ASKS_PER_REQUEST]
            if self._context.allow(f"ask {device.id}", limits.REQUESTS):
                asked.update(wants)
                if device.is_post_quantum:
                    yield from self._ask_post_quantum(device, wants, Floor(self._context.min_strength, authenticated))
                else:
                    yield from self._ask_classical(device, wants)
        # What did not fit a request stays due; what has nobody to ask waits like any other try.
        planned = {want for wants in plan.values() for want in wants}
        with self._store.transaction():
            for want in asked | (set(due) - planned):
                self._wants.postpone(want)

    def _source_devices(self, want: Want) -> list[Device]:
        return [
            device
            for device in self._devices.listed([want.user_id])
            if want.ask_sender
            and want.device_hint in ("", device.device_id, device.curve25519, device.digest.hex())
            and (device.is_post_quantum or device.is_classical)
            and device.trust != Trust.BLACKLISTED
        ]

    def _ask_post_quantum(self, device: Device, wants: list[Want], floor: Floor) -> Flow[None]:
        broken = [want for want in wants if want.subject == Subject.CHANNEL]
        missing = [want for want in wants if want.subject != Subject.CHANNEL]
        # Silence after a request may mean that the device cannot read our channel.
        is_suspect = broken or any(want.tries for want in wants) or not self._channels.best(device, floor)
        if is_suspect and self._context.allow(f"handshake {device.id}", limits.HANDSHAKES):
            yield from self._channels.open([device], floor, set())
        if not self._channels.best(device, floor):
            return
        with self._store.transaction():
            if broken:
                self._channels.send([(device, wire.Repair([decode_base64(want.name) for want in broken]))], floor)
                self._wants.remove(broken)
            if missing:
                prekey = self._prekeys.create_for_request((want.id for want in missing), device.id)
                items = [(want.subject, want.room_id, want.name, want.latest) for want in missing]
                self._channels.send([(device, wire.KeyRequest(prekey, items))], floor)

    def _ask_classical(self, device: Device, wants: list[Want]) -> Flow[None]:
        wedged = [want for want in wants if want.subject == Subject.CHANNEL]
        if wedged and self._context.allow(f"unwedge {device.id}", limits.OLM_UNWEDGINGS):
            yield from self._olm.open([device])
            with self._store.transaction():
                device = self._devices.get(device.id)
                if device.may_get_keys and self._olm.send([OlmMessage(device, "m.dummy", {})]):
                    self._wants.remove(wedged)
        requests = [
            {
                "action": "request",
                "request_id": want.name,
                "requesting_device_id": self._context.me.device_id,
                "body": {
                    "algorithm": wire.MEGOLM,
                    "room_id": want.room_id,
                    "session_id": want.name,
                    "sender_key": self._sender_key(want),
                },
            }
            for want in wants
            if want.subject == Subject.SESSION and not want.pq_only
        ]
        with self._store.transaction():
            self._outbox.add("m.room_key_request", [(device, request) for request in requests])

    def _sender_key(self, want: Want) -> str:
        """Stock clients look a session up by it."""
        devices = self._devices.where("user_id = ? AND device_id = ? ORDER BY id DESC", want.user_id, want.device_hint)
        return devices[0].curve25519 if devices else want.device_hint

    def receive_answer(self, device: Device, answer: wire.SessionAnswer, *, authenticated: bool) -> None:
        if secret := self._unsealer.unwrap_answer(answer.epoch_id, answer.grant):
            header = wire.decode_header(answer.grant.header)
            key = self._context.keyring.unseal(secret, header.room_id, device.descriptor, answer.sealed)
            is_first_hand = answer.origin == origin_of(device)
            if answer.signer or not self._rooms.get(header.room_id).takes_unsigned_keys:
                # Without a signer, the session is from before the room was authenticated.
                is_proven = (
                    answer.signer.descriptor == device.descriptor if answer.signer else device.pin != Pin.USURPER
                )
                is_own_session = is_first_hand and is_proven
                if not (authenticated and (is_own_session or self._is_own_and_verified(device, authenticated=True))):
                    raise ValueError("an answer for an authenticated room, from a device that cannot vouch for it")
            signer = self._signers.adopt(answer.signer, answer.origin)
            # Our own device has decided the label already.
            undeclared = Scope.UNDECIDED if is_first_hand else Scope.ALL_EVENTS
            scope = Scope.DECLARING_EVENTS if answer.declared is True else undeclared
            label = Label(header.suite, True, signer, scope) if answer.post_quantum else Label()
            self.receive_forward(device, header.room_id, answer.origin, key, label)

    def receive_forward(self, device: Device, room_id: str, origin: Origin, key: StoredKey, label: Label) -> None:
        """Take a key that we asked for, from the session's own device or from a verified one of ours."""
        wants = self._wants.find(Subject.SESSION, room_id, key.session_id)
        wants = [want for want in wants if origin.user_id in (want.user_id, "")]
        is_first_hand = origin == origin_of(device)
        if not wants or not (is_first_hand or self._is_own_and_verified(device, authenticated=False)):
            raise ValueError("a forwarded key that we did not ask this device for")
        if self._room_keys.add(room_id, origin, key, label, second_hand=not is_first_hand):
            self._room_keys.announce("m.forwarded_room_key", room_id, key.session_id, origin_of(device))
        elif is_first_hand:
            self._wants.close(wants)
        self._wants.note_answered(wants, device.id)

    def _is_own_and_verified(self, device: Device, *, authenticated: bool) -> bool:
        is_own = device.user_id == self._context.me.user_id and device.listing == Listing.LISTED
        return is_own and device.is_verified(authenticated=authenticated)

    def receive_refusal(self, device: Device, refusal: wire.Refusal, *, authenticated: bool) -> None:
        for subject, room_id, name, latest in refusal.items:
            if self._rooms.get(room_id).is_authenticated and not authenticated:
                continue
            wants = self._wants.find(subject, room_id, name)
            answered = [want for want in wants if want.latest <= latest]
            self._wants.note_answered(answered, device.id)
            refused = [want for want in answered if device in self._source_devices(want)]
            self._wants.close(refused)
            self._wants.note_refused(refused)
            # Someone who has left is refused the PSK, but may still have the sessions that it was given.
            if refused and subject == Subject.EPOCH:
                sql = "SELECT session_id FROM sealed_keys WHERE epoch = ? AND device = ?"
                for session_id in self._store.column(sql, decode_base64(name), device.id):
                    self._wants.add(Subject.SESSION, room_id, session_id, device.user_id, device.device_id)
