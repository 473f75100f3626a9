"""Decrypts room events, checks them, and gives each its label."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..._core import (
    DamagedSecretError,
    UnknownIndexError,
    WrongRatchetError,
    check_signer,
    megolm_index,
    verify_event,
)
from ..._types import Protection, SenderTrust, Unreadable, strength
from ..base import limits, wire
from ..base.encrypted_event import Decrypted, EncryptedEvent, Plaintext, decode_plaintext
from ..base.flows import batches
from ..base.log import logger
from ..base.wire import NO_USER
from ..context import Part
from ..group.inbound import InboundSessions
from ..group.label_decisions import LabelDecisions
from ..group.replays import FirstRead, Replays
from ..group.shared_keys import shared_signer_of
from ..rooms.state import Rooms
from ..store.devices import Device, Listing
from ..store.inbound import InboundSession, Own, Scope
from ..store.rooms import Room
from .missing_keys import MissingKeys

# No key can mend these.
_FINAL = (Unreadable.CORRUPT, Unreadable.REPLAYED, Unreadable.WRONG_ROOM)
_VOUCHED_FOR = (SenderTrust.VERIFIED, SenderTrust.CROSS_SIGNED)


class _Claim(NamedTuple):
    """A key that may be that of a sender's session."""

    key: InboundSession
    trust: SenderTrust


@dataclass
class _Session:
    """What the events of one sender's session have in common."""

    room: Room
    # The most trusted first.
    claims: list[_Claim]
    # Its events, by their place in the batch.
    events: dict[int, EncryptedEvent] = field(default_factory=dict)
    # The claims that have opened one of them.
    used: set[int] = field(default_factory=set)
    # Whether one of them has lowered a label since the claims were read.
    was_lowered: bool = False


@dataclass
class Decryption(Part):
    _rooms: Rooms
    _inbound: InboundSessions
    _labels: LabelDecisions
    _replays: Replays
    _missing: MissingKeys

    def decrypt(self, events: Sequence[tuple[str, dict[str, Any]]], *, live: bool) -> list[Decrypted | Unreadable]:
        """Each event comes with its room. A missing key is asked for, and a `live` event then waits for it."""
        results: list[Decrypted | Unreadable] = [Unreadable.CORRUPT] * len(events)
        with self._store.transaction(durable=False):
            sessions = self._sort(events, live=live)
            plaintexts = self._open_with_first_claims(sessions)
            # In their order, since the first event with a ciphertext is the one that is no replay.
            for place, session in sorted({place: s for s in sessions for place in s.events}.items()):
                event = session.events[place]
                results[place] = result = self._try_claims(session, event, plaintexts.get(place), live=live)
                if isinstance(result, Unreadable):
                    results[place] = self._note_failure(session.room, event, events[place][1], result, live=live)
        return results

    def _sort(self, events: Sequence[tuple[str, dict[str, Any]]], *, live: bool) -> list[_Session]:
        sessions: dict[tuple[str, str, str], _Session] = {}
        for place, (room_id, source) in enumerate(events):
            try:
                event = wire.parse(source, EncryptedEvent)
            except wire.MALFORMED:
                continue
            name = (room_id, event.content.session_id, event.sender)
            if name not in sessions:
                sessions[name] = self._find_session(*name, live=live)
            sessions[name].events[place] = event
        if senders := {sender for (_, _, sender), session in sessions.items() if session.room.encrypted}:
            self._store.users.note_seen(senders)
        return list(sessions.values())

    def _find_session(self, room_id: str, session_id: str, sender: str, *, live: bool) -> _Session:
        keys = [k for k in self._store.inbound.claims_and_shared(room_id, session_id) if k.origin.may_be_of(sender)]
        # A live event can come again, so it waits for its label's decision and does not force it.
        if live and any(map(self._labels.is_pending, keys)):
            keys = []
        claims = [claim for key in keys if (claim := self._as_claim(key, sender))]
        claims.sort(key=_rank)
        return _Session(self._rooms.get(room_id), claims)

    def _as_claim(self, key: InboundSession, sender: str) -> _Claim | None:
        origin, me = key.origin, self._context.origin
        owners = [d for d in self._store.devices.with_ed25519(origin.ed25519) if d.curve25519 == origin.curve25519]
        is_ours = (origin.ed25519, origin.curve25519) == (me.ed25519, me.curve25519)
        owner_ids = {me.user_id} if is_ours else {device.user_id for device in owners}
        # An imported key names no user, so its device has to.
        if origin.user_id == NO_USER and owner_ids and sender not in owner_ids:
            return None
        if signed := key.signer is not None:
            is_ours, owners = key.signer is Own.DEVICE, [device for device in owners if device.id == key.signer]
        if key.second_hand:
            trust = SenderTrust.UNKNOWN
        elif is_ours:
            trust = SenderTrust.VERIFIED if sender == me.user_id else SenderTrust.UNKNOWN
        else:
            trust = self._trust_in(sender, [device for device in owners if device.user_id == sender], signed=signed)
        return _Claim(self._labels.decided(key), trust)

    def _trust_in(self, sender: str, identities: list[Device], *, signed: bool) -> SenderTrust:
        """`identities` are all that have had the classical keys from which the key came."""
        if not identities:
            person = self._store.people.get(sender)
            return SenderTrust.IDENTITY_CHANGED if person and person.has_changed else SenderTrust.UNSIGNED
        standing = max(identities, key=lambda device: device.id).standing
        # A signature covers one post-quantum identity. If there are two, we cannot tell which one's channel this was.
        is_ambiguous = sum(device.is_post_quantum for device in identities) > 1
        if (standing.verified_directly if is_ambiguous else standing.verified).holds(authenticated=signed):
            return SenderTrust.VERIFIED
        is_signed = not is_ambiguous and standing.signed.holds(authenticated=signed)
        return standing.warning or (SenderTrust.CROSS_SIGNED if is_signed else SenderTrust.UNSIGNED)

    def _open_with_first_claims(self, sessions: list[_Session]) -> dict[int, bytes | None]:
        """Nearly every event opens with its session's first claim, and the core tries those on all cores."""
        runs = [(s, places) for s in sessions if s.claims for places in batches([*s.events], limits.EVENTS_PER_RUN)]
        opened = self._context.keyring.decrypt_runs(
            [(s.claims[0].key.secret, [s.events[place].content.ciphertext for place in places]) for s, places in runs]
        )
        plaintexts: dict[int, bytes | None] = {}
        for (_, places), texts in zip(runs, opened, strict=True):
            plaintexts.update(zip(places, texts or (), strict=False))
        return plaintexts

    def _try_claims(
        self, session: _Session, event: EncryptedEvent, first_text: bytes | None, *, live: bool
    ) -> Decrypted | Unreadable:
        """`first_text` is what the first claim made of the event."""
        failure = None
        for claim in session.claims:
            # An inviter's word must not let through what the sender's own key refuses.
            if claim.key.shared_by and failure is Unreadable.UNSIGNED and not session.claims[0].key.shared_by:
                break
            try:
                text = first_text if first_text and claim is session.claims[0] else self._open(claim.key, event)
                plaintext = decode_plaintext(text)
            except WrongRatchetError:
                continue
            except UnknownIndexError:
                if self._is_plausible(claim.key):
                    failure = failure or Unreadable.BEFORE_KEY
                continue
            except DamagedSecretError:
                logger.error("The key of session %s in %s is damaged", claim.key.session_id, self._store.path)
                continue
            except wire.MALFORMED:
                return Unreadable.CORRUPT
            result = self._check(session, claim, event, plaintext, live=live)
            # Another claim may name the true signer.
            if result is not Unreadable.UNSIGNED:
                if claim.key.id not in session.used:
                    session.used.add(claim.key.id)
                    # The application reads this room, even if its syncs never show it.
                    if claim.key.expires:
                        self._store.inbound.keep(claim.key.id)
                    self._missing.note_found(claim.key.room_id, event, claim.key.first_index)
                return result
            failure = result
        return failure or self._why_no_key(session.room.room_id, event)

    def _open(self, key: InboundSession, event: EncryptedEvent) -> bytes:
        return self._context.keyring.open_key(key.secret).decrypt(event.content.ciphertext)[0]

    def _note_failure(
        self, room: Room, event: EncryptedEvent, source: dict[str, Any], reason: Unreadable, *, live: bool
    ) -> Unreadable:
        if reason in _FINAL or not (event.content.signature or self._admit_unsigned(room, event, live=live)):
            if live:
                self._store.waiting.delete(room.room_id, event.event_id)
            return reason if reason in _FINAL else Unreadable.UNSIGNED
        self._missing.ask(room.room_id, event)
        if live:
            self._store.waiting.add(room.room_id, event, source, self._context.now())
            self._context.input_bytes += len(event.content.ciphertext)
        return reason

    def _check(
        self, session: _Session, claim: _Claim, event: EncryptedEvent, plaintext: Plaintext, *, live: bool
    ) -> Decrypted | Unreadable:
        key, room = claim.key, session.room
        if plaintext.room_id != key.room_id:
            return Unreadable.WRONG_ROOM
        is_signed, key_ids = key.is_signed, [key.id]
        if is_signed and not self._has_valid_signature(key, event):
            return Unreadable.UNSIGNED
        if len(session.claims) > 1 or session.was_lowered:  # Reading by one claim can lower the label of another.
            key = key._replace(suite=self._store.inbound.suite(key.id))
            key_ids += [other.key.id for other in session.claims if other is not claim]
        admit = FirstRead.IN_FULL if is_signed else self._admit_unsigned(room, event, live=live)
        first_read = self._replays.check(key_ids, event, admit)
        if isinstance(first_read, Unreadable):
            return first_read
        is_authenticated = is_signed or room.is_authenticated
        # The server can set the outer relation, and would turn a signed message into an edit of another.
        if event.content.relation and not is_authenticated:
            plaintext.content.setdefault("m.relates_to", event.content.relation)
        # Whoever can forge Ed25519 could have made an unsigned event of an authenticated room.
        is_forgeable = first_read is not FirstRead.IN_FULL and claim.trust in _VOUCHED_FOR
        trust, label = SenderTrust.UNKNOWN if is_forgeable else claim.trust, self._label(session, key, plaintext)
        rest = (key.origin.curve25519, is_authenticated, key.shared_by, key.origin.ed25519)
        return Decrypted(plaintext.type, plaintext.content, label, trust, *rest)

    def _admit_unsigned(self, room: Room, event: EncryptedEvent, *, live: bool) -> FirstRead | None:
        """An authenticated room keeps its unsigned past, but such an event is never `verified`.

        A forger can backdate one. That gains it nothing over a made-up device, which is not verified either.
        """
        if not room.is_authenticated:
            return FirstRead.IN_FULL
        if event.content.signature or not room.authenticated_since or event.origin_server_ts > room.authenticated_since:
            return None
        is_new = live and not room.unsigned_syncs and not self._missing.is_waiting(room.room_id, event)
        return None if is_new else FirstRead.UNSIGNED

    def _label(self, session: _Session, key: InboundSession, plaintext: Plaintext) -> Protection:
        declared = plaintext.declaration
        if declared is None and not key.shared_by:
            declared = key.suite if key.scope == Scope.ALL_EVENTS else self._labels.decide(key).suite
        suite = declared if type(declared) is int else 0
        if suite != key.suite and strength(suite) < strength(key.suite):
            suite = suite if strength(suite) >= session.room.min_strength else 0
            self._inbound.lower(key, suite)
            session.was_lowered = True
        return Protection.POST_QUANTUM if key.suite and suite else Protection.CLASSICAL

    def _has_valid_signature(self, key: InboundSession, event: EncryptedEvent) -> bool:
        content, signer = event.content, shared_signer_of(key) or self._inbound.signer_of(key)
        if signer is None or not isinstance(content.signature, str):
            return False
        try:
            parts = (key.room_id, content.session_id, content.ciphertext)
            verify_event(signer.descriptor, signer.key, parts, wire.from_base64(content.signature))
            return check_signer(signer.descriptor, signer.key).user_id == event.sender
        except wire.MALFORMED:
            return False

    def _is_plausible(self, key: InboundSession) -> bool:
        """A key that starts after an event cannot be tried on it, and anyone could have made it up."""
        listed = {d.ed25519 for d in self._store.devices.of_user(key.origin.user_id) if d.listing != Listing.NEVER}
        return key.second_hand or not listed or key.origin.ed25519 in listed or self._inbound.is_proven(key)

    def _why_no_key(self, room_id: str, event: EncryptedEvent) -> Unreadable:
        try:
            megolm_index(event.content.ciphertext)
        except wire.MALFORMED:
            return Unreadable.CORRUPT
        # Only a key that opens the event shows it to be a copy. Anyone can claim its session.
        for key in self._store.inbound.by_session(event.content.session_id):
            if (key.room_id == room_id) != (key.origin.user_id == event.sender):
                with suppress(*wire.MALFORMED):
                    if decode_plaintext(self._open(key, event)).room_id != room_id:
                        return Unreadable.WRONG_ROOM
                    is_others = key.origin.curve25519 == event.content.sender_key or self._inbound.is_proven(key)
                    if key.room_id == room_id and is_others:
                        return Unreadable.WRONG_SENDER
        return self._missing.reason(room_id, event)


def _rank(claim: _Claim) -> tuple[bool, ...]:
    """The most trusted first, and an inviter's last."""
    key, is_verified = claim.key, claim.trust is SenderTrust.VERIFIED
    return bool(key.shared_by), not is_verified, key.origin.user_id == NO_USER, not key.is_signed, key.second_hand
