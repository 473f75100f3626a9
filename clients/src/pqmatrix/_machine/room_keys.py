"""Megolm keys that we can read with. Each is bound to a room and a sender, and has a label that never rises."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
from unpaddedbase64 import decode_base64, encode_base64

from .._core import StoredKey
from .._types import strength
from . import wire
from .context import Part, logger
from .devices import Devices, Pin
from .rooms import Rooms
from .signers import Signers
from .wants import Wants
from .wire import Origin, Subject

_EXPORT_MARKER = "org.pqmatrix.post_quantum"
_EXPORT_SIGNER = "org.pqmatrix.signer"


class Label(NamedTuple):
    # The weakest KEM that protects the key anywhere; 0 if it is, or may be, classical.
    suite: int = 0
    # Whether anyone holds it to be post-quantum. If so, it never leaves by a classical path.
    confined: bool = False
    # The device that signs the session's events with ML-DSA, if they are signed.
    signer: int | None = None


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

    @property
    def origin(self) -> Origin:
        return Origin(self.sender, self.curve25519, self.ed25519)


@dataclass
class RoomKeys(Part):
    _rooms: Rooms
    _wants: Wants
    _devices: Devices
    _signers: Signers

    def by_session(self, session_id: str) -> list[RoomKey]:
        """Every claim to the session. Another member's claim to it cannot displace its owner's."""
        return [RoomKey(*row) for row in self._store.run("SELECT * FROM room_keys WHERE session_id = ?", session_id)]

    def find(self, room_id: str, session_id: str, sender: str) -> RoomKey | None:
        keys = [key for key in self.by_session(session_id) if key.room_id == room_id and key.sender in (sender, "")]
        return max(keys, key=lambda key: key.sender, default=None)

    def add(self, room_id: str, origin: Origin, key: StoredKey, label: Label, *, second_hand: bool = False) -> bool:
        """Returns whether we can now read more."""
        if strength(label.suite) < self._rooms.get(room_id).min_strength:
            label = label._replace(suite=0)
        known = next(
            (k for k in self.by_session(key.session_id) if k.room_id == room_id and _same_claim(k, origin)), None
        )
        if known is None:
            row_id = self._store.value(
                "INSERT INTO room_keys VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id",
                *(
                    key.session_id,
                    room_id,
                    origin.user_id,
                    origin.curve25519,
                    origin.ed25519,
                    key.index,
                    *label,
                    second_hand,
                    key.blob,
                ),
            )
            self._queue_for_vault(row_id)
        elif not self._merge(known, origin, key, label, second_hand=second_hand):
            return False
        self._store.run("UPDATE waiting SET ready = 1 WHERE session_id = ? AND room_id = ?", key.session_id, room_id)
        wants = self._wants.find(Subject.SESSION, room_id, key.session_id)
        self._wants.remove([want for want in wants if origin.user_id in (want.user_id, "")])
        return True

    def _merge(self, known: RoomKey, origin: Origin, key: StoredKey, label: Label, *, second_hand: bool) -> bool:
        is_same = _same_device(known, origin) and self._context.keyring.keys_are_connected(known.secret, key.blob)
        is_first_word = known.second_hand and not second_hand
        if not (is_same or is_first_word):
            logger.warning("Ignoring a second, different key for session %s", key.session_id)
            return False
        is_better = key.index < known.first_index or not is_same
        # A copy from a file says nothing of how the key travelled. Any other copy can only lower the label.
        suite = min(known.suite, label.suite, key=strength) if origin.user_id else known.suite
        owner = origin if is_first_word else known.origin
        signer = label.signer if known.signer is None else known.signer
        if is_first_word and known.signer not in (None, label.signer):
            logger.warning("Ignoring a key for session %s that names another signer", key.session_id)
            return False
        merged = known._replace(
            sender=owner.user_id,
            curve25519=owner.curve25519,
            ed25519=owner.ed25519,
            first_index=key.index if is_better else known.first_index,
            suite=suite,
            confined=known.confined or label.confined,
            signer=signer,
            second_hand=known.second_hand and second_hand,
            secret=key.blob if is_better else known.secret,
        )
        if merged != known:
            self._store.run("REPLACE INTO room_keys VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *merged)
            self._queue_for_vault(known.id)
        return is_better or signer != known.signer

    def _queue_for_vault(self, row_id: int) -> None:
        self._store.run(
            "REPLACE INTO vault_queue SELECT NULL, ? FROM state WHERE name = 'vault_id' AND value NOT NULL", row_id
        )

    def signer_of(self, key: RoomKey) -> wire.Signer | None:
        """The signer that we stand behind."""
        if key.signer is None or (key.signer and self._devices.get(key.signer).pin == Pin.USURPER):
            return None
        return self._signers.get(key.signer)

    def announce(self, event_type: str, room_id: str, session_id: str, sender: Origin) -> None:
        content = {"algorithm": wire.MEGOLM, "room_id": room_id, "session_id": session_id}
        self._context.notices.append(
            {"type": event_type, "sender": sender.user_id, "sender_key": sender.curve25519, "content": content}
        )

    def export(self) -> Iterator[dict[str, Any]]:
        """In the specification's format. This is the one place where keys leave the core."""
        for row in self._store.run("SELECT * FROM room_keys"):
            key = RoomKey(*row)
            signer = self.signer_of(key)
            yield {
                "algorithm": wire.MEGOLM,
                "room_id": key.room_id,
                "session_id": key.session_id,
                "sender_key": key.curve25519,
                "sender_claimed_keys": {"ed25519": key.ed25519},
                "forwarding_curve25519_key_chain": [],
                "session_key": self._context.keyring.export_key(key.secret),
                **({_EXPORT_MARKER: True} if key.confined else {}),
                **({_EXPORT_SIGNER: encode_base64(wire.encode(signer))} if signer else {}),
            }

    def import_entry(self, entry: Any, *, second_hand: bool = True) -> bool:
        """Returns whether the entry was usable. Its label is classical: a file cannot prove more."""
        match entry:
            case {"algorithm": wire.MEGOLM, "room_id": room_id, "sender_key": curve25519, "session_key": str(exported)}:
                claimed = entry.get("sender_claimed_keys")
                ed25519 = claimed.get("ed25519", "") if isinstance(claimed, dict) else ""
                try:
                    key = self._context.keyring.import_key(exported)
                    origin = wire.parse(["", curve25519, ed25519], Origin)
                    signer = self._signers.adopt(_read_signer(entry.get(_EXPORT_SIGNER)), origin)
                except wire.MALFORMED:
                    return False
                if wire.is_name(room_id):
                    self.add(room_id, origin, key, Label(0, _EXPORT_MARKER in entry, signer), second_hand=second_hand)
                    return True
        return False


def _read_signer(field: object) -> wire.Signer | None:
    return msgspec.msgpack.decode(decode_base64(field), type=wire.Signer) if isinstance(field, str) else None


def _same_claim(known: RoomKey, origin: Origin) -> bool:
    return known.sender == origin.user_id if known.sender and origin.user_id else _same_device(known, origin)


def _same_device(known: RoomKey, origin: Origin) -> bool:
    """Only the Ed25519 key is ever proved: a handshake can name anyone's Curve25519 key."""
    return (known.curve25519, known.ed25519) == (origin.curve25519, origin.ed25519)
