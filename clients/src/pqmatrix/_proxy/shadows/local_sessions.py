"""Encrypts for a client what the machine has decrypted, under Megolm sessions that exist only on this computer.

An event is encrypted anew each time that it is served, so the proxy keeps no copy of any message.
"""

import json
from dataclasses import dataclass
from typing import Any

import vodozemac

from ..._machine import MEGOLM
from ..store import Store
from ..store.clients import Client
from ..store.sessions import LocalSession
from ..store.shadows import Shadow
from .olm import LocalOlm


@dataclass
class LocalSessions:
    _store: Store
    _olm: LocalOlm

    def encrypt(
        self, client: Client, shadow: Shadow, room_id: str, source: str, event_type: str, content: dict[str, Any]
    ) -> dict[str, Any]:
        """Events share a local session if they have the same shadow and `source`.

        Call it in a transaction, and serve the result only after the commit, so that no index is used twice.
        """
        rows, key = self._store.local_sessions, self._store.key
        if row := rows.find(client, room_id, source, shadow):
            session = vodozemac.GroupSession.from_pickle(row.secret, key)
        else:
            session = vodozemac.GroupSession()
            row = rows.add(client, room_id, source, shadow, session.session_id, session.pickle(key))
        message = session.encrypt(json.dumps({"type": event_type, "content": content, "room_id": room_id}).encode())
        rows.advance(row, session.pickle(key))
        encrypted = {
            "algorithm": MEGOLM,
            "sender_key": shadow.key("curve25519"),
            "device_id": shadow.device_id,
            "session_id": session.session_id,
            "ciphertext": message.to_base64(),
        }
        # Clients read a relation from outside the ciphertext.
        relation = content.get("m.relates_to")
        return encrypted | {"m.relates_to": relation} if isinstance(relation, dict) else encrypted

    def share_keys(self, client: Client) -> bool:
        """Queues the keys that the client lacks. False if some must wait until it uploads one-time keys."""
        if not (unshared := self._store.local_sessions.unshared(client)):
            return True
        if not self._store.clients.device_keys(client):
            return False
        with self._store.transaction(durable=True):
            results = [self._share(client, row) for row in unshared]
        return all(results)

    def share_again(self, client: Client, session_id: str) -> None:
        """For a client's key request. It lost our message, so the answer goes in a new Olm session."""
        for row in self._store.local_sessions.with_id(client, session_id):
            self._share(client, row, afresh=True)

    def _share(self, client: Client, row: LocalSession, *, afresh: bool = False) -> bool:
        session = vodozemac.GroupSession.from_pickle(row.first_secret, self._store.key)
        content = {
            "algorithm": MEGOLM,
            "room_id": row.room_id,
            "session_id": session.session_id,
            "session_key": session.session_key.to_base64(),
        }
        if was_sent := self._olm.send(
            client, self._store.shadows.get(row.shadow), "m.room_key", content, afresh=afresh
        ):
            self._store.local_sessions.note_shared(row)
        return was_sent
