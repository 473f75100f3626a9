"""Decrypts room events, and keeps those whose key has not arrived."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field
from unpaddedbase64 import decode_base64

from .._core import OpenKey, UnknownIndexError, check_signer, megolm_index, verify_event
from .._types import Protection, Unreadable
from . import limits, wire
from .context import Part
from .devices import Devices
from .room_keys import RoomKey, RoomKeys
from .rooms import Rooms
from .signers import OURSELVES
from .store import LIST, as_list
from .wants import Wants
from .wire import Subject

_KEY_MAY_COME = (Unreadable.NO_KEY, Unreadable.WITHHELD, Unreadable.BEFORE_KEY, Unreadable.WRONG_SENDER)


class _Content(Struct):
    ciphertext: str
    session_id: wire.KeyName
    # The server can set these three, so they only guide a request for the key.
    device_id: wire.Name = ""
    sender_key: wire.Name = ""
    marker: Any = field(default=None, name=wire.MARKER_FIELD)
    signature: Any = field(default=None, name=wire.SIGNATURE_FIELD)


class EncryptedEvent(Struct):
    event_id: wire.Name
    sender: wire.Name
    origin_server_ts: int
    content: _Content


class _Plaintext(Struct):
    type: str
    content: dict[str, Any]
    room_id: str


_decode_plaintext = msgspec.json.Decoder(_Plaintext).decode


class Decrypted(NamedTuple):
    type: str
    content: dict[str, Any]
    protection: Protection
    verified: bool
    sender_key: str
    in_authenticated_room: bool


class _Session(NamedTuple):
    """What the events of one sender's session have in common."""

    key: RoomKey
    opened: OpenKey
    # Unsigned events are refused.
    authenticated: bool
    verified: bool


@dataclass
class Timeline(Part):
    _devices: Devices
    _rooms: Rooms
    _room_keys: RoomKeys
    _wants: Wants
    _sessions: dict[tuple[str, str, str], _Session] | None = None

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Events inside share one commit and their look-ups, so nothing else may change keys or trust meanwhile."""
        self._sessions = {}
        try:
            with self._store.transaction(durable=False):
                yield
        finally:
            self._sessions = None

    def decrypt(self, room_id: str, source: dict[str, Any], *, wait: bool = False) -> Decrypted | Unreadable:
        """A missing key is asked for. With `wait`, the event comes back from `late_events` once it is there."""
        if self._sessions is None:
            with self.batch():
                return self.decrypt(room_id, source, wait=wait)
        try:
            event = wire.parse(source, EncryptedEvent)
        except wire.MALFORMED:
            return Unreadable.CORRUPT
        name = (room_id, event.content.session_id, event.sender)
        result: _Session | Decrypted | Unreadable = self._sessions.get(name) or self._open_session(room_id, event)
        if isinstance(result, _Session):
            self._sessions[name] = result
            result = self._decrypt(result, event)
        if isinstance(result, Unreadable):
            if result in _KEY_MAY_COME and self._could_be_for_us(room_id, event):
                self._want_key(room_id, event, is_withheld=result is Unreadable.WITHHELD)
            if wait and result in _KEY_MAY_COME:
                self._store.run(
                    "INSERT INTO waiting VALUES (?, ?, ?, 0, ?, ?) ON CONFLICT DO UPDATE SET ready = 0",
                    *(event.event_id, room_id, event.content.session_id, self._context.now(), json.dumps(source)),
                )
            elif wait:
                self.forget(room_id, event.event_id)
        return result

    def request_key(self, room_id: str, source: dict[str, Any]) -> None:
        self._want_key(room_id, wire.parse(source, EncryptedEvent), at_once=True)

    def late_events(self, but: Iterable[str] = (), limit: int = -1) -> list[tuple[str, dict[str, Any]]]:
        """Each stays on this list until `forget` is called for it, or it fails to decrypt again."""
        sql = f"SELECT room_id, event FROM waiting WHERE ready AND event_id NOT IN {LIST} ORDER BY rowid LIMIT ?"
        rows = self._store.run(sql, as_list(but), limit)
        return [(room_id, json.loads(event)) for room_id, event in rows]

    def forget(self, room_id: str, event_id: str) -> None:
        with self._store.transaction(durable=False):
            self._store.run("DELETE FROM waiting WHERE event_id = ? AND room_id = ?", event_id, room_id)

    def _open_session(self, room_id: str, event: EncryptedEvent) -> _Session | Unreadable:
        try:
            megolm_index(event.content.ciphertext)
        except wire.MALFORMED:
            return Unreadable.CORRUPT
        key = self._room_keys.find(room_id, event.content.session_id, event.sender)
        if key is None:
            return self._why_no_key(room_id, event)
        owners = self._devices.where("ed25519 = ? AND curve25519 = ?", key.ed25519, key.curve25519)
        me = self._context.me
        is_ours = (key.ed25519, key.curve25519) == (me.ed25519, me.curve25519)
        owner_ids = {me.user_id} if is_ours else {device.user_id for device in owners}
        # An imported key names no user, so its device has to.
        if not key.sender and owner_ids and event.sender not in owner_ids:
            return Unreadable.WRONG_SENDER
        if signed := key.signer is not None:
            is_ours, owners = key.signer == OURSELVES, [device for device in owners if device.id == key.signer]
        latest = max((d for d in owners if d.user_id == event.sender), key=lambda device: device.id, default=None)
        is_trusted = event.sender == me.user_id if is_ours else latest and latest.is_verified(authenticated=signed)
        authenticated = signed or self._rooms.get(room_id).is_authenticated
        return _Session(
            key, self._context.keyring.open_key(key.secret), authenticated, bool(is_trusted) and not key.second_hand
        )

    def _decrypt(self, session: _Session, event: EncryptedEvent) -> Decrypted | Unreadable:
        key = session.key
        try:
            plaintext = _decode_plaintext(session.opened.decrypt(event.content.ciphertext)[0])
        except UnknownIndexError:
            return Unreadable.BEFORE_KEY
        except wire.MALFORMED:
            return Unreadable.CORRUPT
        if plaintext.room_id != key.room_id:
            return Unreadable.WRONG_ROOM
        if key.signer is not None and not self._has_valid_signature(key, event):
            return Unreadable.UNSIGNED
        # By the signature, not the index: a sender restored from a backup reuses indices in good faith.
        ciphertext = _short_hash(b"%d " % key.id + decode_base64(event.content.ciphertext)[-64:])
        event_hash = _short_hash(event.event_id.encode())
        # What we read before the room became authenticated stays readable, and nothing is added to it.
        is_closed = session.authenticated and key.signer is None
        if is_closed or not self._store.count_changes(
            "INSERT OR IGNORE INTO seen VALUES (?, ?)", ciphertext, event_hash
        ):
            first_carrier = self._store.value("SELECT event FROM seen WHERE ciphertext = ?", ciphertext)
            if first_carrier != event_hash:
                return Unreadable.REPLAYED if first_carrier else Unreadable.UNSIGNED
        protection = Protection.POST_QUANTUM if key.suite else Protection.CLASSICAL
        return Decrypted(
            plaintext.type, plaintext.content, protection, session.verified, key.curve25519, session.authenticated
        )

    def _has_valid_signature(self, key: RoomKey, event: EncryptedEvent) -> bool:
        content, signer = event.content, self._room_keys.signer_of(key)
        if signer is None or not isinstance(content.signature, str):
            return False
        try:
            parts = (key.room_id, content.session_id, content.ciphertext)
            verify_event(signer.descriptor, signer.key, parts, decode_base64(content.signature))
            return check_signer(signer.descriptor, signer.key).user_id == event.sender
        except wire.MALFORMED:
            return False

    def _why_no_key(self, room_id: str, event: EncryptedEvent) -> Unreadable:
        session_id = event.content.session_id
        if self._store.run(
            "SELECT 1 FROM withheld_received WHERE (session_id, room_id, sender) = (?, ?, ?)",
            session_id,
            room_id,
            event.sender,
        ):
            return Unreadable.WITHHELD
        claims = self._room_keys.by_session(session_id)
        if any(key.room_id == room_id for key in claims):
            return Unreadable.WRONG_SENDER
        return Unreadable.WRONG_ROOM if any(key.sender == event.sender for key in claims) else Unreadable.NO_KEY

    def _could_be_for_us(self, room_id: str, event: EncryptedEvent) -> bool:
        # Our clock dated the store, and may be a time zone away from the server's.
        device_since: int = self._store.get("created") - limits.DAY
        return wire.is_name(room_id, wire.RoomId) and event.origin_server_ts >= max(
            device_since, self._rooms.get(room_id).member_since
        )

    def _want_key(
        self, room_id: str, event: EncryptedEvent, *, at_once: bool = False, is_withheld: bool = False
    ) -> None:
        content = event.content
        # A withheld notice may be forged, so we still ask, but not again for each message.
        latest = 0 if is_withheld else megolm_index(content.ciphertext)
        # If only its PSK is missing, the request for that goes first.
        is_sealed = self._store.run("SELECT 1 FROM sealed_keys WHERE session_id = ?", content.session_id)
        self._wants.add(
            Subject.SESSION,
            room_id,
            content.session_id,
            event.sender,
            content.device_id or content.sender_key,
            pq_only=content.marker is not None,
            delay=limits.ASK_DELAYS[1] if is_sealed else 0,
            latest=latest,
            at_once=at_once,
        )


def _short_hash(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:12]
