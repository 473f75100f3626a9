"""What waits for a client's sync: to-device mail, and other news that did not come from the server."""

import json
import time
from enum import StrEnum
from typing import Any, NamedTuple

from .. import limits
from .clients import Client
from .database import DAY, LIST, Tables, as_list, now

# About what a row takes beside its event.
_ROW_BYTES = 500


class Kind(StrEnum):
    # A user id.
    DEVICES = "devices"
    ACCOUNT_DATA = "account_data"
    EPHEMERAL = "ephemeral"
    # A timeline event that is served as it is.
    EVENT = "event"
    # A timeline event of the proxy's own, which is encrypted as it is served.
    NOTICE = "notice"
    # A real event, still encrypted, whose key has come.
    LATE = "late"


class News(NamedTuple):
    id: int
    kind: str
    room_id: str
    payload: Any


class QueueRows(Tables):
    def add_mail(self, client: Client, event: dict[str, Any], *, is_key: bool) -> None:
        """Raises `ValueError` for a number that JSON lacks."""
        text, sql = json.dumps(event, allow_nan=False), "INSERT INTO mail VALUES (?, ?, ?, ?, ?, ?)"
        self._db.run(sql, self._next_id("mail"), client.id, is_key, event["sender"], _ROW_BYTES + len(text), text)

    def has_room(self, client: Client, sender: str) -> bool:
        """For mail other than room keys. Deleting older mail instead could break the Olm session that keys use."""
        sql = "SELECT total(size), total(size * (sender = ?)) FROM mail WHERE client = ? AND NOT is_key"
        [(everyones, theirs)] = self._db.run(sql, sender, client.id)
        return bool(everyones < limits.MAIL_BYTES and theirs < limits.MAIL_BYTES_PER_SENDER)

    def has_keys(self, client: Client, *, beyond: int = 0) -> bool:
        """Whether a room key waits behind the first so many messages."""
        sql = """SELECT 1 FROM (SELECT is_key FROM mail WHERE client = ? ORDER BY id LIMIT -1 OFFSET ?)
                 WHERE is_key LIMIT 1"""
        return bool(self._db.run(sql, client.id, beyond))

    def mail(self, client: Client) -> list[tuple[int, dict[str, Any]]]:
        sql = "SELECT id, event FROM mail WHERE client = ? ORDER BY id LIMIT ?"
        return [(row_id, json.loads(event)) for row_id, event in self._db.run(sql, client.id, limits.MAIL_PER_SYNC)]

    def has_mail(self, client: Client) -> bool:
        return bool(self._db.run("SELECT 1 FROM mail WHERE client = ? LIMIT 1", client.id))

    def add_news(self, client: Client, kind: Kind, payload: Any, room_id: str = "") -> None:
        sql = "INSERT INTO news VALUES (?, ?, ?, ?, ?)"
        self._db.run(sql, self._next_id("news"), client.id, kind, room_id, json.dumps(payload))

    def news(self, client: Client, after: int) -> list[News]:
        sql = "SELECT id, kind, room_id, payload FROM news WHERE client = ? AND id > ? ORDER BY id LIMIT ?"
        return [
            News._make((*row[:3], json.loads(row[3])))
            for row in self._db.run(sql, client.id, after, limits.NEWS_PER_SYNC)
        ]

    def has_event(self, client: Client, event_id: str) -> bool:
        sql = "SELECT 1 FROM news WHERE client = ? AND kind = ? AND json_extract(payload, '$.event_id') = ?"
        return bool(self._db.run(sql, client.id, Kind.EVENT, event_id))

    def news_seen(self, client: Client) -> int:
        return int(self._db.value("SELECT news_seen FROM clients WHERE id = ?", client.id))

    def confirm(self, client: Client, mail: int, news: int) -> None:
        self._db.run("DELETE FROM mail WHERE client = ? AND id <= ?", client.id, mail)
        self._db.run("UPDATE clients SET news_seen = ?1 WHERE id = ?2 AND news_seen < ?1", news, client.id)

    def drop_late(self, client: Client, room_id: str, event_ids: list[str]) -> None:
        self._db.run(
            f"""DELETE FROM news WHERE client = ? AND kind = ? AND room_id = ?
                AND json_extract(payload, '$.event_id') IN {LIST}""",
            *(client.id, Kind.LATE, room_id, as_list(event_ids)),
        )

    def drop_old(self) -> None:
        """Unconfirmed news stays for as long as an awaited event would. So does mail that holds no room key."""
        confirmed, oldest = (1000 * (now() - days * DAY) for days in (limits.NEWS_DAYS, limits.AWAITED_DAYS))
        self._db.run(
            "DELETE FROM news WHERE id < ? OR (id < ? AND id <= (SELECT news_seen FROM clients WHERE id = client))",
            *(oldest, confirmed),
        )
        self._db.run("DELETE FROM mail WHERE id < ? AND json_extract(event, '$.type') != 'm.room.encrypted'", oldest)

    def _next_id(self, table: str) -> int:
        """Above every id that a client's token can hold, even if the clock has been set back."""
        sql = """INSERT INTO settings VALUES (?1, ?2)
                 ON CONFLICT DO UPDATE SET value = max(CAST(value AS INTEGER) + 1, ?2) RETURNING value"""
        return int(self._db.value(sql, f"last {table}", time.time_ns() // 1000))
