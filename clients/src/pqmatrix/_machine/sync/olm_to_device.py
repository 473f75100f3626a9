"""Stock to-device events: Olm messages, key requests and withheld notices."""

from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from ..._core import DuplicateError, OutOfStepError
from ..base import limits, wire
from ..base.wire import Origin, Subject
from ..context import Part
from ..group.inbound import RoomKeys
from ..group.labels import Label
from ..group.outbound import Outbound
from ..identities.device_lists import DeviceLists
from ..identities.devices import Devices, Listing
from ..key_requests.incoming import Answering
from ..key_requests.outgoing import Asking
from ..pairwise.olm import Olm, OlmContent
from ..rooms.state import Rooms
from ..store.outgoing_requests import Wants


class _Session(Struct):
    algorithm: str
    room_id: wire.Name
    session_id: wire.Name


class _Forwarded(_Session):
    sender_key: wire.Name
    sender_claimed_ed25519_key: wire.Name


class _KeyRequest(Struct):
    action: str
    request_id: wire.Name
    requesting_device_id: wire.Name
    body: _Session | None = None


class _Withheld(Struct):
    code: str
    room_id: wire.Name = ""
    session_id: wire.Name = ""


@dataclass
class ClassicalInbox(Part):
    _devices: Devices
    _device_lists: DeviceLists
    _rooms: Rooms
    _olm: Olm
    _outbound: Outbound
    _room_keys: RoomKeys
    _wants: Wants
    _asking: Asking
    _answering: Answering

    def receive_olm(self, sender: str, raw: object) -> None:
        content = wire.parse(raw, OlmContent)
        try:
            payload, key = self._olm.decrypt(sender, content)
        except DuplicateError:
            return
        except OutOfStepError:
            self._unwedge(sender, content)
            return
        origin = Origin(sender, content.sender_key, payload.keys.ed25519)
        known = self._devices.where(
            "user_id = ? AND curve25519 = ? ORDER BY listing = 1 DESC", sender, origin.curve25519
        )
        device = next((device for device in known if device.ed25519 == origin.ed25519), None)
        if known and not device:
            raise ValueError("the payload claims another signing key than its device has")
        if not device or device.listing != Listing.LISTED:
            self._device_lists.doubt(sender)
        if payload.type == "m.dummy":
            self._context.notices.append(
                {
                    "type": "m.dummy",
                    "sender": sender,
                    "sender_key": origin.curve25519,
                    "sender_device": device.device_id if device else "",
                    "content": {},
                }
            )
            # It may have lost our keys, and stock nio takes a key again only as a new session.
            if device and self._context.allow(f"dummy {device.id}", limits.REPAIRS):
                self._outbound.end_those_shared_with(device)
        elif payload.type in ("m.room_key", "m.forwarded_room_key"):
            session = wire.parse(payload.content, _Session)
            if key is None or (session.algorithm, session.session_id) != (wire.MEGOLM, key.session_id):
                raise ValueError("not the key of the Megolm session that it names")
            # An m.room_key is kept as a classical key of its own.
            self._room_keys.note_classical_copy(key, remember=payload.type != "m.room_key")
            if payload.type == "m.room_key":
                if not self._rooms.get(session.room_id).takes_unsigned_keys:
                    return
                if self._room_keys.add(session.room_id, origin, key, Label()):
                    self._room_keys.announce(payload.type, session.room_id, key.session_id, origin)
            elif device and device.is_classical:
                forward = wire.parse(payload.content, _Forwarded)
                is_own_session = forward.sender_key == device.curve25519
                claimed = (
                    origin if is_own_session else Origin("", forward.sender_key, forward.sender_claimed_ed25519_key)
                )
                with self._context.skipping_bad_input(payload.type, sender):
                    self._asking.receive_forward(device, session.room_id, claimed, key, Label())

    def _unwedge(self, sender: str, content: OlmContent) -> None:
        if self._context.allow(f"broken {sender}", limits.ANSWERS):
            self._wants.add(Subject.CHANNEL, "", "", sender, content.sender_key, pq_only=False)
        is_prekey_message = content.ciphertext[self._context.me.curve25519].type == 0
        if is_prekey_message and self._context.allow("replace Olm keys", limits.OLM_UNWEDGINGS):
            # The server may be handing out one-time keys whose secrets this store has lost.
            self._context.store.set(withdraw_olm=True, olm_fallback_published=False)

    def receive_request(self, sender: str, raw: Any) -> None:
        request = wire.parse(raw, _KeyRequest)
        address = (sender, request.requesting_device_id, request.request_id)
        if request.action == "request" and request.body:
            self._answering.receive_classical(*address, request.body.room_id, request.body.session_id)
        elif request.action == "request_cancellation" and self._answering.cancel(*address):
            self._context.notices.append({"type": "m.room_key_request", "sender": sender, "content": raw})

    def receive_withheld(self, sender: str, raw: object) -> None:
        """Nothing authenticates it, so it only explains an unreadable event."""
        notice = wire.parse(raw, _Withheld)
        if notice.session_id and notice.code != "m.unavailable":
            self._context.store.run(
                "INSERT OR IGNORE INTO withheld_received VALUES (?, ?, ?, ?)",
                notice.session_id,
                notice.room_id,
                sender,
                self._context.now(),
            )
