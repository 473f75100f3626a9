"""Ties each ciphertext to the id and date of the first event that carried it."""

import hashlib
from enum import IntEnum

from unpaddedbase64 import decode_base64

from ..._types import Unreadable
from ..base.encrypted_event import EncryptedEvent
from ..context import Part

_KEY_ID_LENGTH = 5


class FirstRead(IntEnum):
    """How an event was let through when we first read it."""

    IN_FULL = 1
    # It has no signature, and we already knew that the room is authenticated.
    UNSIGNED = 2


class Replays(Part):
    def check(self, key_ids: list[int], event: EncryptedEvent, admit: FirstRead | None) -> FirstRead | Unreadable:
        """`key_ids` are all claims to the event's session, the one that opened it first.

        An event that we have not read yet is recorded as `admit`. With None it is refused.
        """
        # By the signature, not the index: a sender restored from a backup reuses indices in good faith.
        signature = _short_hash(decode_base64(event.content.ciphertext)[-64:])
        # The key comes first, so that a session's rows share pages.
        names = [key_id.to_bytes(_KEY_ID_LENGTH) + signature for key_id in key_ids]
        carrier = _short_hash(f"{event.origin_server_ts} {event.event_id}".encode())
        if admit and len(names) == 1 and self._record(names[0], admit, carrier):
            return admit
        own, *others = (self._first_read(name, event, carrier) for name in names)
        # What another claim has let through says nothing for this one, which may be trusted more.
        if Unreadable.REPLAYED in others:
            return Unreadable.REPLAYED
        if admit and not own:
            self._record(names[0], admit, carrier)
        return own or admit or Unreadable.UNSIGNED

    def has_opened_any(self, key_id: int) -> bool:
        bounds = (number.to_bytes(_KEY_ID_LENGTH) for number in (key_id, key_id + 1))
        return bool(self._store.run("SELECT 1 FROM seen WHERE ciphertext > ? AND ciphertext < ? LIMIT 1", *bounds))

    def _first_read(self, name: bytes, event: EncryptedEvent, carrier: bytes) -> FirstRead | Unreadable | None:
        first = self._store.value("SELECT event FROM seen WHERE ciphertext = ?", name)
        if first is None:
            return None
        if first == _short_hash(event.event_id.encode()):  # A version 1 store kept no date.
            first = bytes([FirstRead.IN_FULL]) + carrier
            self._store.run("UPDATE seen SET event = ? WHERE ciphertext = ?", first, name)
        return FirstRead(first[0]) if first[1:] == carrier else Unreadable.REPLAYED

    def _record(self, name: bytes, how: FirstRead, carrier: bytes) -> bool:
        return bool(self._store.count_changes("INSERT OR IGNORE INTO seen VALUES (?, ?)", name, bytes([how]) + carrier))


def _short_hash(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:12]
