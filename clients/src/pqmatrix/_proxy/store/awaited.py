"""The real events whose key a client waits for."""

import json
from typing import Any, NamedTuple

from .. import limits
from .clients import Client
from .database import DAY, LIST, Tables, as_list, now


class Awaited(NamedTuple):
    id: int
    room_id: str
    event: dict[str, Any]
    has_placeholder: bool


class AwaitedRows(Tables):
    def add(self, client: Client, room_id: str, event: dict[str, Any], token: str | None, *, placeholder: bool) -> None:
        """`token` ends the sync that leaves the event out. It is None for an event from a room's history."""
        self._db.run(
            """INSERT INTO awaited VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)
               ON CONFLICT DO UPDATE SET unconfirmed = excluded.unconfirmed WHERE unconfirmed NOT NULL""",
            *(client.id, room_id, event["event_id"], event["content"]["session_id"], json.dumps(event)),
            *(placeholder, token, now()),
        )

    def confirm(self, client: Client, token: str) -> set[str]:
        """Returns the sessions of the events that were waiting for that."""
        sql = "UPDATE awaited SET unconfirmed = NULL WHERE client = ? AND unconfirmed = ? RETURNING session_id"
        return set(self._db.column(sql, client.id, token))

    def sessions(self, client: Client) -> set[str]:
        return set(self._db.column("SELECT DISTINCT session_id FROM awaited WHERE client = ?", client.id))

    def newest_of_each_session(self, client: Client, since: int) -> list[Awaited]:
        """For each sender apart, since anyone can name another's session. Only those added since that time count."""
        return self._where(
            """id IN (SELECT id FROM (SELECT id, max(json_extract(event, '$.origin_server_ts')) FROM awaited
               WHERE client = ? AND unconfirmed IS NULL AND created >= ?
               GROUP BY room_id, session_id, json_extract(event, '$.sender')))""",
            *(client.id, since),
        )

    def of_sessions(self, client: Client, sessions: list[str]) -> list[Awaited]:
        condition = f"""client = ? AND unconfirmed IS NULL AND session_id IN {LIST}
                        ORDER BY json_extract(event, '$.origin_server_ts'), id"""
        return self._where(condition, client.id, as_list(sessions))

    def remove(self, client: Client, room_id: str, event_ids: list[str]) -> list[str]:
        """Returns those for which the client has been shown a placeholder."""
        sql = f"""DELETE FROM awaited WHERE client = ? AND room_id = ? AND event_id IN {LIST}
                  RETURNING event_id, has_placeholder AND unconfirmed IS NULL"""
        return [event_id for event_id, shown in self._db.run(sql, client.id, room_id, as_list(event_ids)) if shown]

    def forget(self, client: Client) -> None:
        self._db.run("DELETE FROM awaited WHERE client = ?", client.id)

    def drop_old(self) -> None:
        """Past the limit, rows go from the senders who have most, so that junk pushes out nobody else's."""
        self._db.run("DELETE FROM awaited WHERE created < ?", now() - limits.AWAITED_DAYS * DAY)
        self._db.run(
            """WITH by_sender AS (SELECT id, client, row_number()
                    OVER (PARTITION BY client, json_extract(event, '$.sender') ORDER BY id DESC) AS place FROM awaited),
                ranked AS (SELECT id, row_number() OVER (PARTITION BY client ORDER BY place) AS place FROM by_sender)
               DELETE FROM awaited WHERE id IN (SELECT id FROM ranked WHERE place > ?)""",
            limits.AWAITED_PER_CLIENT,
        )

    def _where(self, condition: str, *parameters: object) -> list[Awaited]:
        rows = self._db.run(f"SELECT id, room_id, event, has_placeholder FROM awaited WHERE {condition}", *parameters)
        return [Awaited(row_id, room_id, json.loads(event), shown) for row_id, room_id, event, shown in rows]
