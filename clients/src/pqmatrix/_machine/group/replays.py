"""Ties each ciphertext to the id and date of the first event that carried it."""

import hashlib
from enum import IntEnum

from ..._types import Unreadable
from ..base.encrypted_event import EncryptedEvent
from ..base.wire import from_base64
from ..context import Part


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
        signature = _short_hash(from_base64(event.content.ciphertext)[-64:])
        carrier = _short_hash(f"{event.origin_server_ts} {event.event_id}".encode())
        rows = self._store.replays
        if admit and len(key_ids) == 1 and rows.add(key_ids[0], signature, bytes([admit]) + carrier):
            return admit
        own, *others = (self._first_read(key_id, signature, event, carrier) for key_id in key_ids)
        # What another claim has let through says nothing for this one, which may be trusted more.
        if Unreadable.REPLAYED in others:
            return Unreadable.REPLAYED
        if admit and not own:
            rows.add(key_ids[0], signature, bytes([admit]) + carrier)
        return own or admit or Unreadable.UNSIGNED

    def _first_read(
        self, key_id: int, signature: bytes, event: EncryptedEvent, carrier: bytes
    ) -> FirstRead | Unreadable | None:
        first = self._store.replays.get(key_id, signature)
        if first is None:
            return None
        if first == _short_hash(event.event_id.encode()):  # A version 1 store kept no date.
            first = bytes([FirstRead.IN_FULL]) + carrier
            self._store.replays.update(key_id, signature, first)
        return FirstRead(first[0]) if first[1:] == carrier else Unreadable.REPLAYED


def _short_hash(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:12]
