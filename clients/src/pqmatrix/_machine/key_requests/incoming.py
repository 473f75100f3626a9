"""Recovery, the answering side: who may have a key again, and from which index."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from unpaddedbase64 import decode_base64

from ..._core import verify_prekeys
from ..._types import strength
from ..base import limits, wire
from ..base.flows import Flow
from ..base.policy import REQUIRED, Floor
from ..base.wire import KeyKind, Subject
from ..context import Part, logger
from ..group.epochs import Epochs
from ..group.inbound import RoomKey, RoomKeys
from ..group.labels import Scope
from ..group.outbound import Outbound
from ..identities.device_lists import DeviceLists
from ..identities.devices import Device, Devices, Pin, Trust
from ..pairwise.channels import Channels
from ..pairwise.olm import Olm, OlmMessage
from ..rooms.state import Rooms
from ..sending.unreachable_users import AbsentReaders
from ..store.database import LIST, as_list


class KeyRequest(NamedTuple):
    id: int
    subject: Subject
    room_id: str
    name: str
    user_id: str
    device_id: str
    request_id: str
    latest: int
    # These three are None for a classical request, which nothing authenticates.
    device: int | None
    prekey: bytes | None
    suite: int | None
    authenticated: bool
    held: bool
    created: int


@dataclass
class Answering(Part):
    _devices: Devices
    _device_lists: DeviceLists
    _rooms: Rooms
    _channels: Channels
    _olm: Olm
    _epochs: Epochs
    _outbound: Outbound
    _room_keys: RoomKeys
    _absent: AbsentReaders

    def receive(self, device: Device, request: wire.KeyRequest, *, authenticated: bool) -> None:
        [prekey] = verify_prekeys([(device.descriptor, request.prekey)])
        if prekey is None or prekey.kind != KeyKind.REQUEST:
            raise ValueError("a request without a valid fresh key")
        for subject, room_id, name, latest in request.items:
            self._queue(
                subject,
                room_id,
                name,
                device.user_id,
                device.device_id,
                name,
                latest,
                device.id,
                prekey.encoded,
                prekey.suite,
                authenticated,
                # A new device of ours may need a whole history.
                is_free=device.user_id == self._context.me.user_id and device.trust == Trust.VERIFIED,
            )

    def receive_classical(self, user_id: str, device_id: str, request_id: str, room_id: str, session_id: str) -> None:
        if any(not key.confined for key in self._keys(room_id, session_id)):
            rest = (device_id, request_id, 0, None, None, None, False)
            self._queue(Subject.SESSION, room_id, session_id, user_id, *rest, is_free=False)

    def cancel(self, user_id: str, device_id: str, request_id: str) -> bool:
        """Returns whether the application had been told of the request."""
        sql = "DELETE FROM requests WHERE (user_id, device_id, request_id) = (?, ?, ?) RETURNING held"
        return any(self._store.column(sql, user_id, device_id, request_id))

    def held(self, user_id: str, device_id: str) -> list[dict[str, Any]]:
        return [
            self._as_event(request)
            for request in self._requests("held AND user_id = ? AND device_id = ?", user_id, device_id)
        ]

    def release(self, user_id: str, device_id: str, request_id: str) -> bool:
        """Returns whether the device is verified by now, so that the request will be answered."""
        if not any(d.device_id == device_id and d.trust == Trust.VERIFIED for d in self._devices.listed([user_id])):
            return False
        self._store.run(
            "UPDATE requests SET held = 0 WHERE (user_id, device_id, request_id) = (?, ?, ?)",
            user_id,
            device_id,
            request_id,
        )
        return True

    def answer(self) -> Flow[None]:
        requests = self._requests("NOT held LIMIT 500") + self._no_longer_held()
        for user_id in {request.user_id for request in requests if not self._is_listed(request)}:
            self._device_lists.doubt(user_id)
        yield from self._device_lists.refresh(request.user_id for request in requests)
        # The asker may be a reader whose devices we have only now learned. A refusal would stop it asking.
        self._absent.admit()
        for request in requests:
            device = self._requester(request)
            if device and device.is_classical and self._entitlements(device, request):
                yield from self._olm.open_missing([device])
            with self._store.transaction():
                self._answer(request)

    def _no_longer_held(self) -> list[KeyRequest]:
        """Those whose device has been verified since. It would get the same answer by asking again."""
        verified = as_list(device.device_id for device in self._devices.own_verified())
        held = self._requests(f"held AND device_id IN {LIST}", verified)
        return [r for r in held if (device := self._requester(r)) and self._is_verified(device, r)][:500]

    def _is_listed(self, request: KeyRequest) -> bool:
        return any(device.device_id == request.device_id for device in self._devices.listed([request.user_id]))

    def _queue(self, subject: Subject, room_id: str, name: str, user_id: str, *rest: object, is_free: bool) -> None:
        if is_free or self._context.allow(f"answer {user_id}", limits.ANSWERS):
            self._store.run(
                "REPLACE INTO requests VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, ?)",
                subject,
                room_id,
                name,
                user_id,
                *rest,
                self._context.now(),
            )

    def _requests(self, condition: str, *parameters: object) -> list[KeyRequest]:
        return [KeyRequest(*row) for row in self._store.run(f"SELECT * FROM requests WHERE {condition}", *parameters)]

    def _requester(self, request: KeyRequest) -> Device | None:
        """A classical request in the name of a post-quantum device finds nobody."""
        for device in self._devices.listed([request.user_id]):
            is_named = (
                device.id == request.device
                if request.device
                else device.is_classical and device.device_id == request.device_id
            )
            if is_named and device.may_get_keys:
                is_proven = request.authenticated and device.pin != Pin.USURPER
                return device if is_proven or not self._floor(request).authenticated else None
        return None

    def _floor(self, request: KeyRequest) -> Floor:
        is_signed = any(key.signer is not None for key in self._requested(request))
        return Floor(self._context.min_strength, is_signed or self._rooms.get(request.room_id).is_authenticated)

    def _is_verified(self, device: Device, request: KeyRequest) -> bool:
        return device.is_verified(authenticated=self._floor(request).authenticated)

    def _answer(self, request: KeyRequest) -> None:
        device = self._requester(request)
        if device and self._awaits_verification(device, request):
            self._store.run("UPDATE requests SET held = 1 WHERE id = ?", request.id)
            self._context.notices.append(self._as_event(request))
            return
        self._store.run("DELETE FROM requests WHERE id = ?", request.id)
        if device is None:
            logger.info("Not answering a key request from device %r of %r", request.device_id, request.user_id)
        elif device.is_classical:
            self._answer_classical(device, request)
        else:
            answers: list[wire.Payload] = [
                *self._epoch_answers(device, request),
                *self._session_answers(device, request),
            ]
            refusal = wire.Refusal([(request.subject, request.room_id, request.name, request.latest)])
            for answer in answers or [refusal]:
                if self._channels.send([(device, answer)], self._floor(request)) and answers:
                    self._outbound.note_answered(request.name, device)

    def _requested(self, request: KeyRequest) -> list[RoomKey]:
        return self._keys(request.room_id, request.name) if request.subject == Subject.SESSION else []

    def _keys(self, room_id: str, session_id: str) -> list[RoomKey]:
        """A request names no sender, so it stands for each claim to the session that may be real."""
        return self._room_keys.to_pass_on(self._room_keys.claims(room_id, session_id))[: limits.CLAIMS_PER_ANSWER]

    def _awaits_verification(self, device: Device, request: KeyRequest) -> bool:
        is_own = device.user_id == self._context.me.user_id
        return (
            is_own
            and not self._is_verified(device, request)
            and bool(self._requested(request))
            and not self._entitlements(device, request)
        )

    def _entitlements(self, device: Device, request: KeyRequest) -> list[tuple[RoomKey, int]]:
        """Each key with its first index: all of it for a verified device of ours, else what we gave as its sender."""
        keys = self._requested(request)
        if device.is_classical:
            keys = [key for key in keys if not key.confined and self._rooms.get(key.room_id).mode < REQUIRED]
        if device.user_id == self._context.me.user_id and self._is_verified(device, request):
            return [(key, key.first_index) for key in keys]
        for session in self._outbound.where("session_id = ? AND room_id = ?", request.name, request.room_id):
            if (index := self._outbound.first_index_for(session, device)) is not None:
                return [(key, index) for key in keys if key.origin == self._context.origin]
        return []

    def _wrap(self, secret: bytes, suite: int, device: Device, request: KeyRequest) -> bytes | None:
        """A weaker request key would make other holders' labels untrue."""
        floor = max(strength(suite), self._rooms.get(request.room_id).min_strength)
        if request.prekey is None or strength(request.suite or 0) < floor:
            return None
        return self._context.keyring.wrap(secret, [(device.descriptor, request.prekey)])[0]

    def _epoch_answers(self, device: Device, request: KeyRequest) -> Iterator[wire.EpochAnswer]:
        epoch = self._epochs.get(decode_base64(request.name)) if request.subject == Subject.EPOCH else None
        if epoch is None or epoch.room_id != request.room_id or device.digest not in self._epochs.holders(epoch):
            return
        is_reader = self._rooms.has_reader(self._rooms.get(epoch.room_id), device.user_id)
        if is_reader and (wrap := self._wrap(epoch.secret, epoch.suite, device, request)):
            yield wire.EpochAnswer(epoch.id, epoch.grant(wrap))

    def _session_answers(self, device: Device, request: KeyRequest) -> Iterator[wire.SessionAnswer]:
        for claim, index in self._entitlements(device, request):
            key = self._room_keys.decided(claim)
            epoch = self._epochs.draw(key.room_id, key.suite, b"")
            if wrap := self._wrap(epoch.secret, key.suite, device, request):
                sealed = self._context.keyring.seal(epoch.secret, key.room_id, key.secret, index)
                signer, declared = self._room_keys.signer_of(key), key.scope == Scope.DECLARING_EVENTS
                grant, confined = epoch.grant(wrap), bool(claim.confined)
                yield wire.SessionAnswer(epoch.id, grant, sealed, confined, key.origin, signer, declared)

    def _answer_classical(self, device: Device, request: KeyRequest) -> None:
        for key, index in self._entitlements(device, request):
            content = {
                "algorithm": wire.MEGOLM,
                "room_id": key.room_id,
                "session_id": key.session_id,
                "session_key": "",
                "sender_key": key.curve25519,
                "sender_claimed_ed25519_key": key.ed25519,
                "forwarding_curve25519_key_chain": [],
            }
            self._olm.send(
                [
                    OlmMessage(
                        device, "m.forwarded_room_key", content, self._context.keyring.advance_key(key.secret, index)
                    )
                ]
            )

    def _as_event(self, request: KeyRequest) -> dict[str, Any]:
        key = next(iter(self._requested(request)), None)
        body = {
            "algorithm": wire.MEGOLM,
            "room_id": request.room_id,
            "session_id": request.name,
            "sender_key": key.curve25519 if key else "",
        }
        content = {
            "action": "request",
            "request_id": request.request_id,
            "requesting_device_id": request.device_id,
            "body": body,
        }
        return {"type": "m.room_key_request", "sender": request.user_id, "content": content}
