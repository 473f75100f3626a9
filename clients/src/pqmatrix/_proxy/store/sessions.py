"""The Megolm sessions between a client and the proxy: the client's with their grants, and the proxy's local ones."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from ..._machine import Identity
from .. import limits
from .clients import Client
from .database import DAY, Tables, now
from .shadows import Shadow


class ClientSession(NamedTuple):
    id: int
    may_share: bool
    secret: str


class LocalSession(NamedTuple):
    id: int
    room_id: str
    shadow: int
    first_secret: str
    secret: str


class ClientSessionRows(Tables):
    def find(self, client: Client, room_id: str, session_id: str) -> ClientSession | None:
        sql = """UPDATE client_sessions SET used = ? WHERE client = ? AND room_id = ? AND session_id = ?
                 RETURNING id, may_share, secret"""
        return next(map(ClientSession._make, self._db.run(sql, now(), client.id, room_id, session_id)), None)

    def add(self, client: Client, room_id: str, session_id: str, index: int, secret: str, *, may_share: bool) -> int:
        """Keeps the key that starts earliest. Returns the row's id."""
        row_id: int = self._db.value(
            """INSERT INTO client_sessions VALUES (NULL, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
               secret = iif(excluded.first_index < first_index, excluded.secret, secret),
               first_index = min(first_index, excluded.first_index) RETURNING id""",
            *(client.id, room_id, session_id, index, may_share, secret, now()),
        )
        return row_id

    def grant(self, session: int, shadow: Shadow, index: int) -> None:
        self._db.run(
            """INSERT INTO grants VALUES (?, ?, ?)
               ON CONFLICT DO UPDATE SET first_index = min(first_index, excluded.first_index)""",
            *(session, shadow.id, index),
        )

    def granted(self, session: ClientSession, index: int) -> frozenset[Identity]:
        """The real devices whose shadows can read the message with this index."""
        sql = f"""SELECT {", ".join(Identity._fields)} FROM grants JOIN shadow_devices ON id = shadow
                  WHERE session = ? AND first_index <= ?"""
        return frozenset(map(Identity._make, self._db.run(sql, session.id, index)))

    def left_out(self, client: Client, room_id: str) -> set[Identity]:
        text = self._db.value("SELECT identities FROM left_out WHERE client = ? AND room_id = ?", client.id, room_id)
        return set(map(Identity._make, json.loads(text or "[]")))

    def set_left_out(self, client: Client, room_id: str, identities: Iterable[Identity]) -> None:
        self._db.run("REPLACE INTO left_out VALUES (?, ?, ?)", client.id, room_id, json.dumps(list(identities)))

    def drop_old(self) -> None:
        """A room's latest session stays, since a client may go on with it for as long as the room allows."""
        self._db.run(
            """DELETE FROM client_sessions
               WHERE used < ? AND id NOT IN (SELECT max(id) FROM client_sessions GROUP BY client, room_id)""",
            now() - limits.SESSION_DAYS * DAY,
        )


class LocalSessionRows(Tables):
    def find(self, client: Client, room_id: str, source: str, shadow: Shadow) -> LocalSession | None:
        condition = "client = ? AND room_id = ? AND source = ? AND shadow = ?"
        return next(iter(self._where(condition, client.id, room_id, source, shadow.id)), None)

    def add(
        self, client: Client, room_id: str, source: str, shadow: Shadow, session_id: str, secret: str
    ) -> LocalSession:
        sql = "INSERT INTO local_sessions VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, 0, ?) RETURNING id"
        row_id = self._db.value(sql, client.id, room_id, source, shadow.id, session_id, secret, secret, now())
        return LocalSession(row_id, room_id, shadow.id, secret, secret)

    def advance(self, session: LocalSession, secret: str) -> None:
        self._db.run("UPDATE local_sessions SET secret = ?, used = ? WHERE id = ?", secret, now(), session.id)

    def unshared(self, client: Client) -> list[LocalSession]:
        return self._where("client = ? AND NOT is_shared", client.id)

    def with_id(self, client: Client, session_id: str) -> list[LocalSession]:
        return self._where("client = ? AND session_id = ?", client.id, session_id)

    def note_shared(self, session: LocalSession) -> None:
        self._db.run("UPDATE local_sessions SET is_shared = 1 WHERE id = ?", session.id)

    def drop_old(self) -> None:
        """An event of such a session gets a new one if the client fetches it again."""
        self._db.run("DELETE FROM local_sessions WHERE used < ?", now() - limits.SESSION_DAYS * DAY)

    def _where(self, condition: str, *parameters: object) -> list[LocalSession]:
        sql = f"SELECT {', '.join(LocalSession._fields)} FROM local_sessions WHERE {condition}"
        return list(map(LocalSession._make, self._db.run(sql, *parameters)))
