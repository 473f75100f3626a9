"""Decrypts room events, checks them, and gives each its label."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from unpaddedbase64 import decode_base64

from ..._core import OpenKey, UnknownIndexError, WrongRatchetError, check_signer, megolm_index, verify_event
from ..._types import Protection, Unreadable, strength
from ..base import wire
from ..base.encrypted_event import EncryptedEvent, Plaintext, decode_plaintext
from ..context import Part
from ..group.inbound import RoomKey, RoomKeys
from ..group.labels import Scope
from ..group.replays import FirstRead, Replays
from ..identities.devices import Devices
from ..identities.signers import OURSELVES
from ..rooms.state import Room, Rooms
from .missing_keys import MissingKeys

# No key can mend these.
_FINAL = (Unreadable.CORRUPT, Unreadable.REPLAYED, Unreadable.WRONG_ROOM)


class Decrypted(NamedTuple):
    type: str
    content: dict[str, Any]
    protection: Protection
    verified: bool
    sender_key: str
    in_authenticated_room: bool


class _Claim(NamedTuple):
    """A key that may be that of a sender's session."""

    key: RoomKey
    opened: OpenKey
    verified: bool


class _Session(NamedTuple):
    """What the events of one sender's session have in common."""

    room: Room
    # The most trusted first.
    claims: list[_Claim]
    # Those that have opened an event in this batch.
    used: set[int]


@dataclass
class Timeline(Part):
    _devices: Devices
    _rooms: Rooms
    _room_keys: RoomKeys
    _replays: Replays
    _missing: MissingKeys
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
        """A missing key is asked for.

        `wait` is for an event from a sync, not from history. It comes back from `late_events` once its key is here.
        """
        if self._sessions is None:
            with self.batch():
                return self.decrypt(room_id, source, wait=wait)
        try:
            event = wire.parse(source, EncryptedEvent)
        except wire.MALFORMED:
            return Unreadable.CORRUPT
        name = (room_id, event.content.session_id, event.sender)
        if name not in self._sessions:
            self._sessions[name] = self._open_session(*name)
        session = self._sessions[name]
        result = self._try_claims(session, event, is_live=wait)
        if isinstance(result, Unreadable):
            if result in _FINAL or not (event.content.signature or self._admit_unsigned(session.room, event, wait)):
                if wait:
                    self.forget(room_id, event.event_id)
                return result if result in _FINAL else Unreadable.UNSIGNED
            self._missing.want(room_id, event)
            if wait:
                self._missing.wait(room_id, event, source)
        return result

    def request_key(self, room_id: str, source: dict[str, Any]) -> None:
        self._missing.want_now(room_id, wire.parse(source, EncryptedEvent))

    def late_events(self, but: Iterable[str] = (), limit: int = -1) -> list[tuple[str, dict[str, Any]]]:
        """Each stays on this list until `forget` is called for it, or it fails to decrypt again."""
        return self._missing.ready(but, limit)

    def forget(self, room_id: str, event_id: str) -> None:
        self._missing.forget(room_id, event_id)

    def _open_session(self, room_id: str, session_id: str, sender: str) -> _Session:
        keys = [key for key in self._room_keys.claims(room_id, session_id) if key.sender in (sender, "")]
        claims = [claim for key in keys if (claim := self._open_claim(key, sender))]
        claims.sort(key=lambda claim: (not claim.verified, not claim.key.sender, claim.key.signer is None))
        return _Session(self._rooms.get(room_id), claims, set())

    def _open_claim(self, key: RoomKey, sender: str) -> _Claim | None:
        owners = self._devices.where("ed25519 = ? AND curve25519 = ?", key.ed25519, key.curve25519)
        me = self._context.me
        is_ours = (key.ed25519, key.curve25519) == (me.ed25519, me.curve25519)
        owner_ids = {me.user_id} if is_ours else {device.user_id for device in owners}
        # An imported key names no user, so its device has to.
        if not key.sender and owner_ids and sender not in owner_ids:
            return None
        if signed := key.signer is not None:
            is_ours, owners = key.signer == OURSELVES, [device for device in owners if device.id == key.signer]
        latest = max((d for d in owners if d.user_id == sender), key=lambda device: device.id, default=None)
        is_trusted = sender == me.user_id if is_ours else latest and latest.is_verified(authenticated=signed)
        opened = self._context.keyring.open_key(key.secret)
        return _Claim(self._room_keys.decided(key), opened, bool(is_trusted) and not key.second_hand)

    def _try_claims(self, session: _Session, event: EncryptedEvent, *, is_live: bool) -> Decrypted | Unreadable:
        failure = None
        for claim in session.claims:
            try:
                plaintext = decode_plaintext(claim.opened.decrypt(event.content.ciphertext)[0])
            except WrongRatchetError:
                continue
            except UnknownIndexError:
                if self._is_plausible(claim.key):
                    failure = failure or Unreadable.BEFORE_KEY
                continue
            except wire.MALFORMED:
                return Unreadable.CORRUPT
            result = self._check(session, claim, event, plaintext, is_live=is_live)
            # Another claim may name the true signer.
            if result is not Unreadable.UNSIGNED:
                if claim.key.id not in session.used:
                    session.used.add(claim.key.id)
                    self._missing.note_found(claim.key.room_id, event, claim.key.first_index)
                return result
            failure = result
        return failure or self._why_no_key(session.room.room_id, event)

    def _check(
        self, session: _Session, claim: _Claim, event: EncryptedEvent, plaintext: Plaintext, *, is_live: bool
    ) -> Decrypted | Unreadable:
        key, room = claim.key, session.room
        if plaintext.room_id != key.room_id:
            return Unreadable.WRONG_ROOM
        is_signed = key.signer is not None
        if is_signed and not self._has_valid_signature(key, event):
            return Unreadable.UNSIGNED
        if len(session.claims) > 1:  # Reading by one claim can lower the label of another.
            key = key._replace(suite=self._room_keys.suite_of(key))
        others = [other.key.id for other in session.claims if other is not claim]
        admit = FirstRead.IN_FULL if is_signed else self._admit_unsigned(room, event, is_live)
        first_read = self._replays.check([key.id, *others], event, admit)
        if isinstance(first_read, Unreadable):
            return first_read
        return Decrypted(
            plaintext.type,
            plaintext.content,
            self._label(room, key, plaintext),
            claim.verified and first_read is FirstRead.IN_FULL,
            key.curve25519,
            is_signed or room.is_authenticated,
        )

    def _admit_unsigned(self, room: Room, event: EncryptedEvent, is_live: bool) -> FirstRead | None:
        """An authenticated room keeps its unsigned past, but such an event is never `verified`.

        A forger can backdate one. That gains it nothing over a made-up device, which is not verified either.
        """
        if not room.is_authenticated:
            return FirstRead.IN_FULL
        if event.content.signature or not room.authenticated_since or event.origin_server_ts > room.authenticated_since:
            return None
        is_new = is_live and not room.unsigned_syncs and not self._missing.is_waiting(room.room_id, event)
        return None if is_new else FirstRead.UNSIGNED

    def _label(self, room: Room, key: RoomKey, plaintext: Plaintext) -> Protection:
        declared = plaintext.declaration
        if declared is None:
            declared = key.suite if key.scope == Scope.ALL_EVENTS else self._room_keys.decide(key).suite
        suite = declared if type(declared) is int else 0
        if strength(suite) < strength(key.suite):
            suite = suite if strength(suite) >= room.min_strength else 0
            self._room_keys.lower(key, suite)
        return Protection.POST_QUANTUM if key.suite and suite else Protection.CLASSICAL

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

    def _is_plausible(self, key: RoomKey) -> bool:
        """A key that starts after an event cannot be tried on it, and anyone could have made it up."""
        listed = {device.ed25519 for device in self._devices.where("user_id = ? AND listing", key.sender)}
        return key.second_hand or not listed or key.ed25519 in listed or self._room_keys.is_proven(key)

    def _why_no_key(self, room_id: str, event: EncryptedEvent) -> Unreadable:
        try:
            megolm_index(event.content.ciphertext)
        except wire.MALFORMED:
            return Unreadable.CORRUPT
        # Only a key that opens the event shows it to be a copy. Anyone can claim its session.
        for key in self._room_keys.by_session(event.content.session_id):
            if key.room_id == room_id or key.sender == event.sender:
                with suppress(*wire.MALFORMED):
                    text = self._context.keyring.open_key(key.secret).decrypt(event.content.ciphertext)[0]
                    if decode_plaintext(text).room_id != room_id:
                        return Unreadable.WRONG_ROOM
                    is_others = key.curve25519 == event.content.sender_key or self._room_keys.is_proven(key)
                    if key.room_id == room_id and is_others:
                        return Unreadable.WRONG_SENDER
        return self._missing.reason(room_id, event)
