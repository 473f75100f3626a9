"""Megolm keys that we can read with, each with a label that never rises.

A session id is public, so anyone can claim to have its key. Each claim has its own row, and none displaces
another. The events show which one is real.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..._core import StoredKey
from ..._types import strength
from ..backup.key_export import ExportedKey
from ..base import wire
from ..base.flows import Flow
from ..base.wire import Origin, Subject
from ..context import Part, logger
from ..identities.device_lists import DeviceLists
from ..identities.devices import Devices, Pin
from ..identities.signers import Signers
from ..rooms.state import Rooms
from ..store.outgoing_requests import Want, Wants
from .labels import Label, Scope, is_credible
from .replays import Replays


class RoomKey(NamedTuple):
    id: int
    session_id: str
    room_id: str
    sender: str
    curve25519: str
    ed25519: str
    first_index: int
    suite: int
    confined: bool
    signer: int | None
    second_hand: bool
    secret: bytes
    scope: int

    @property
    def origin(self) -> Origin:
        return Origin(self.sender, self.curve25519, self.ed25519)


_SAVE = f"REPLACE INTO room_keys ({', '.join(RoomKey._fields)}) VALUES ({', '.join('?' * len(RoomKey._fields))})"


@dataclass
class RoomKeys(Part):
    _rooms: Rooms
    _wants: Wants
    _devices: Devices
    _device_lists: DeviceLists
    _signers: Signers
    _replays: Replays

    def where(self, condition: str, *parameters: object) -> list[RoomKey]:
        return [RoomKey(*row) for row in self._store.run(f"SELECT * FROM room_keys WHERE {condition}", *parameters)]

    def by_session(self, session_id: str) -> list[RoomKey]:
        return self.where("session_id = ?", session_id)

    def claims(self, room_id: str, session_id: str) -> list[RoomKey]:
        return self.where("session_id = ? AND room_id = ?", session_id, room_id)

    def own(self, room_id: str, session_id: str) -> RoomKey | None:
        """The key of a session that this store made."""
        return next(filter(self._is_own, self.claims(room_id, session_id)), None)

    def to_pass_on(self, claims: list[RoomKey]) -> list[RoomKey]:
        """Of a session's claims, those that may be real, the lowest index first.

        Once one has opened an event, that rules out the other ratchets. It does not show whose session it is.
        """
        if len(claims) > 1 and (proven := next(filter(self.is_proven, claims), None)):
            claims = self._connected(claims, proven.secret)
        claims = sorted(claims, key=lambda key: key.first_index)
        return [key._replace(confined=self._is_confined(key)) for key in claims]

    def is_proven(self, key: RoomKey) -> bool:
        return self._is_own(key) or self._replays.has_opened_any(key.id)

    def add(self, room_id: str, origin: Origin, key: StoredKey, label: Label, *, second_hand: bool = False) -> bool:
        """Returns whether we can now read more."""
        if strength(label.suite) < self._rooms.get(room_id).min_strength:
            label = label._replace(suite=0)
        claims = self.claims(room_id, key.session_id)
        if any(map(self._is_own, claims)) and origin != self._context.origin:
            return False  # We know best what became of our own session.
        connected = self._connected(claims, key.blob)
        label = self._level(connected, origin, label)
        if label.suite and self._came_classically(key):
            label = label._replace(suite=0)
        same = [claim for claim in claims if self._is_same_claim(claim, origin, label)]
        if known := next((claim for claim in same if claim in connected), None):
            if not self._merge(known, origin, key, label, second_hand=second_hand):
                return False
        elif not second_hand and not all(claim.second_hand for claim in same):
            logger.warning("Ignoring a device's second, different key for session %s", key.session_id)
            return False
        else:
            row = (key.session_id, room_id, origin.user_id, origin.curve25519, origin.ed25519, key.index, *label[:3])
            self._queue_for_vault(
                self._store.value(f"{_SAVE} RETURNING id", None, *row, second_hand, key.blob, label.scope)
            )
        self._store.run("UPDATE waiting SET ready = 1 WHERE session_id = ? AND room_id = ?", key.session_id, room_id)
        wants = self._wants.find(Subject.SESSION, room_id, key.session_id)
        wants = [want for want in wants if origin.user_id in (want.user_id, "")]
        # Any other claim may be junk, so we go on asking until an event has been opened.
        if second_hand:
            self._wants.close(wants)
        else:
            self._wants.remove([want for want in wants if self._is_asked_device(want, origin)])
        return True

    def note_classical_copy(self, key: StoredKey, *, remember: bool) -> None:
        """This ratchet has come by classical Olm, so a recorder has it, whoever sent it and for whichever room.

        `remember` also lowers the copies that are still to come.
        """
        for claim in self._connected(self.by_session(key.session_id), key.blob):
            self._set_suite(claim, 0)
        if remember:
            sql = "INSERT INTO classical_copies (session_id, secret, created) VALUES (?, ?, ?)"
            self._store.run(sql, key.session_id, key.blob, self._context.now())

    def lower(self, key: RoomKey, suite: int) -> None:
        """With the sender's other copies, so that the label does not depend on which of them opens an event."""
        copies = [claim for claim in self.claims(key.room_id, key.session_id) if claim.sender == key.sender]
        for claim in self._connected([c for c in copies if strength(c.suite) > strength(suite)], key.secret):
            self._set_suite(claim, suite)

    def suite_of(self, key: RoomKey) -> int:
        """The label as it stands now."""
        suite: int = self._store.value("SELECT suite FROM room_keys WHERE id = ?", key.id)
        return suite

    def decide_labels(self) -> Flow[None]:
        """Look up the senders of keys whose labels rest on their word alone, and decide those labels."""
        undecided = f"scope = {Scope.UNDECIDED}"
        if senders := {key.sender for key in self.where(undecided)}:
            yield from self._device_lists.refresh(senders)
            with self._store.transaction(durable=False):
                for key in self.where(undecided):
                    if key.sender in senders:
                        self.decide(key)

    def decided(self, key: RoomKey) -> RoomKey:
        """The key as it may be used or passed on. Without an answer to the query, we decide on what we have."""
        return self.decide(key) if key.scope == Scope.UNDECIDED else key

    def decide(self, key: RoomKey) -> RoomKey:
        """Settle the label for events without a declaration. It is stored, so that it cannot rise afterwards."""
        [key] = self.where("id = ?", key.id)
        if key.scope == Scope.ALL_EVENTS:
            return key
        devices, is_current = self._devices.where("user_id = ?", key.sender), self._device_lists.is_current(key.sender)
        credible = key.origin == self._context.origin or is_credible(key.ed25519, devices, is_list_current=is_current)
        with self._store.transaction(durable=False):
            self._store.run("UPDATE room_keys SET scope = ? WHERE id = ?", Scope.ALL_EVENTS, key.id)
            self._queue_for_vault(key.id)
            if not credible:
                self.lower(key, 0)
        return key._replace(scope=Scope.ALL_EVENTS, suite=key.suite if credible else 0)

    def signer_of(self, key: RoomKey) -> wire.Signer | None:
        """The signer that we stand behind.

        A second-hand key came from our own vault, export or verified device, which stood behind its signer.
        That may be a device's identity from before it lost its store.
        """
        if key.signer is None or (self._is_usurper(key.signer) and not key.second_hand):
            return None
        return self._signers.get(key.signer)

    def note_compared(self, signer: int) -> None:
        """We now stand behind this signer, so its events can be read and the vault should name it."""
        for key in self.where("signer = ?", signer):
            self._store.run("UPDATE waiting SET ready = 1 WHERE session_id = ?", key.session_id)
            self._queue_for_vault(key.id)

    def _is_own(self, key: RoomKey) -> bool:
        return key.origin == self._context.origin and not key.second_hand

    def _is_confined(self, key: RoomKey) -> bool:
        """Whether anyone holds this ratchet to be post-quantum, in any room."""
        return key.confined or bool(
            self._connected(self.where("session_id = ? AND confined", key.session_id), key.secret)
        )

    def _came_classically(self, key: StoredKey) -> bool:
        copies = self._store.column("SELECT secret FROM classical_copies WHERE session_id = ?", key.session_id)
        return any(self._context.keyring.keys_are_connected(copy, key.blob) for copy in copies)

    def _is_asked_device(self, want: Want, origin: Origin) -> bool:
        devices = self._devices.where("ed25519 = ? AND user_id = ? AND listing", origin.ed25519, origin.user_id)
        return any(want.device_hint in ("", device.device_id, device.curve25519) for device in devices)

    def _set_suite(self, key: RoomKey, suite: int) -> None:
        """Only ever downwards."""
        if strength(suite) < strength(self.suite_of(key)):
            self._store.run("UPDATE room_keys SET suite = ? WHERE id = ?", suite, key.id)
            self._queue_for_vault(key.id)

    def _is_usurper(self, signer: int | None) -> bool:
        return bool(signer and self._devices.get(signer).pin == Pin.USURPER)

    def _connected(self, claims: list[RoomKey], secret: bytes) -> list[RoomKey]:
        """The claims that lie on the same ratchet. Only those say anything about it."""
        return [claim for claim in claims if self._context.keyring.keys_are_connected(claim.secret, secret)]

    def _level(self, connected: list[RoomKey], origin: Origin, label: Label) -> Label:
        """Bring the copies of one sender's key down to the lowest label among them, and return that."""
        # A copy from a file says nothing of how the key travelled, so it lowers no other.
        if not origin.user_id:
            return label
        copies = [claim for claim in connected if claim.sender in (origin.user_id, "")]
        for claim in copies:
            self._set_suite(claim, label.suite)
        return label._replace(suite=min([label.suite, *(claim.suite for claim in copies)], key=strength))

    def _is_same_claim(self, known: RoomKey, origin: Origin, label: Label) -> bool:
        """Only the Ed25519 key is ever proved: a handshake can name anyone's Curve25519 key."""
        is_same_user = known.sender == origin.user_id or not (known.sender and origin.user_id)
        is_same_signer = label.signer in (None, known.signer) or (
            known.signer is None and not self._is_usurper(label.signer)
        )
        is_same_device = (known.curve25519, known.ed25519) == (origin.curve25519, origin.ed25519)
        return is_same_user and is_same_device and is_same_signer

    def _merge(self, known: RoomKey, origin: Origin, key: StoredKey, label: Label, *, second_hand: bool) -> bool:
        [known] = self.where("id = ?", known.id)  # Its label may just have been lowered.
        is_better = key.index < known.first_index
        merged = known._replace(
            sender=known.sender if second_hand else known.sender or origin.user_id,
            first_index=min(key.index, known.first_index),
            confined=known.confined or label.confined,
            signer=label.signer if known.signer is None else known.signer,
            second_hand=known.second_hand and second_hand,
            secret=key.blob if is_better else known.secret,
        )
        if merged != known:
            self._store.run(_SAVE, *merged)
            self._queue_for_vault(known.id)
        return is_better or merged.signer != known.signer

    def _queue_for_vault(self, row_id: int) -> None:
        self._store.run(
            "REPLACE INTO vault_queue SELECT NULL, ? FROM state WHERE name = 'vault_id' AND value NOT NULL", row_id
        )

    def announce(self, event_type: str, room_id: str, session_id: str, sender: Origin) -> None:
        content = {"algorithm": wire.MEGOLM, "room_id": room_id, "session_id": session_id}
        self._context.notices.append(
            {"type": event_type, "sender": sender.user_id, "sender_key": sender.curve25519, "content": content}
        )

    def export(self) -> Iterator[dict[str, Any]]:
        """This is the one place where keys leave the core."""
        sessions: defaultdict[tuple[str, str], list[RoomKey]] = defaultdict(list)
        for key in self.where("TRUE"):
            sessions[key.room_id, key.session_id].append(key)
        for claims in sessions.values():
            for key in self.to_pass_on(claims):
                exported = self._context.keyring.export_key(key.secret)
                entry = ExportedKey(key.room_id, key.origin, exported, bool(key.confined), self.signer_of(key))
                yield entry.to_json(key.session_id)

    def import_entry(self, raw: Any, *, second_hand: bool = True) -> bool:
        """Returns whether the entry was usable. Its label is classical: a file cannot prove more."""
        try:
            entry = ExportedKey.from_json(raw)
            key = self._context.keyring.import_key(entry.session_key)
            label = Label(0, entry.confined, self._signers.adopt(entry.signer, entry.origin))
        except wire.MALFORMED:
            return False
        self.add(entry.room_id, entry.origin, key, label, second_hand=second_hand)
        return True
