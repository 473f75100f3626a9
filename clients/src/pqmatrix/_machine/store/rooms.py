"""The `rooms`, `members` and `sync_tokens` tables."""

from collections.abc import Iterable
from typing import NamedTuple

from ..base.policy import AUTHENTICATED, Floor
from .database import LIST, Tables, as_list, placeholders


class Room(NamedTuple):
    room_id: str
    encrypted: bool = False
    mode: int = 0
    min_strength: int = 0
    unknown_policy: str | None = None
    rotation_messages: int | None = None
    rotation_period: int | None = None
    invitees_read: bool = True
    member_since: int = 0
    # Whether we have seen the whole state. For an unencrypted room, that it has no encryption event.
    loaded: bool = False
    # How often state has been applied to it.
    changes: int = 0
    # The token since which a filter may have hidden changes of its state.
    behind_since: str | None = None
    # When it became authenticated, and how many more syncs may bring what was sent unsigned before that.
    authenticated_since: int | None = None
    unsigned_syncs: int = 0
    # Whether its history visibility lets newcomers see what was said before.
    shares_history: bool = True

    @property
    def is_authenticated(self) -> bool:
        return self.mode >= AUTHENTICATED

    @property
    def takes_unsigned_keys(self) -> bool:
        """A room that has just become authenticated still does, since they may have been sent before."""
        return not self.is_authenticated or bool(self.unsigned_syncs)

    @property
    def floor(self) -> Floor:
        return Floor(self.min_strength, self.is_authenticated)


_COLUMNS = ", ".join(Room._fields)
_SELECT = f"SELECT {_COLUMNS} FROM rooms WHERE room_id = ?"
_SAVE = f"REPLACE INTO rooms ({_COLUMNS}) VALUES ({placeholders(_COLUMNS)})"


class RoomRows(Tables):
    def find(self, room_id: str) -> Room | None:
        rows = self._db.run(_SELECT, room_id)
        return Room._make(rows[0]) if rows else None

    def get(self, room_id: str) -> Room:
        return self.find(room_id) or Room(room_id)

    def save(self, room: Room) -> None:
        self._db.run(_SAVE, *room)

    def encrypted_ids(self) -> set[str]:
        return set(self._db.column("SELECT room_id FROM rooms WHERE encrypted"))

    def has_authenticated(self) -> bool:
        return self._db.exists(f"SELECT 1 FROM rooms WHERE mode >= {AUTHENTICATED}")

    def unload_all(self) -> None:
        self._db.run("UPDATE rooms SET loaded = 0 WHERE loaded")

    def mark_all_behind(self, since: str | None) -> None:
        self._db.run("UPDATE rooms SET behind_since = ? WHERE loaded AND behind_since IS NULL", since)

    def mark_members_behind(self, room_id: str, since: str | None) -> None:
        sql = "UPDATE rooms SET behind_since = coalesce(behind_since, ?) WHERE room_id = ? AND encrypted"
        self._db.run(sql, since, room_id)

    def count_sync(self) -> None:
        self._db.run("UPDATE rooms SET unsigned_syncs = unsigned_syncs - 1 WHERE unsigned_syncs")

    def recipient_users(self, room: Room) -> list[str]:
        sql = "SELECT user_id FROM members WHERE room_id = ? AND (joined OR ?)"
        return self._db.column(sql, room.room_id, room.invitees_read)

    def has_recipient_user(self, room: Room, user_id: str) -> bool:
        sql = "SELECT 1 FROM members WHERE room_id = ? AND user_id = ? AND (joined OR ?)"
        return self._db.exists(sql, room.room_id, user_id, room.invitees_read)

    def members(self, room_id: str, among: Iterable[str] | None = None) -> dict[str, bool]:
        """Whether each has joined, or is only invited."""
        sql = "SELECT user_id, joined FROM members WHERE room_id = ?"
        if among is None:
            return dict(self._db.run(sql, room_id))
        return dict(self._db.run(f"{sql} AND user_id IN {LIST}", room_id, as_list(among)))

    def has_joined(self, room_id: str, user_id: str) -> bool:
        return self._db.exists("SELECT 1 FROM members WHERE room_id = ? AND user_id = ? AND joined", room_id, user_id)

    def of_users(self, user_ids: Iterable[str]) -> set[str]:
        return set(self._db.column(f"SELECT DISTINCT room_id FROM members WHERE user_id IN {LIST}", as_list(user_ids)))

    def is_in_any(self, user_id: str) -> bool:
        return self._db.exists("SELECT 1 FROM members WHERE user_id = ?", user_id)

    def joined_to_none(self, user_ids: Iterable[str]) -> list[str]:
        sql = "SELECT value FROM json_each(?) WHERE NOT EXISTS (SELECT 1 FROM members WHERE user_id = value AND joined)"
        return self._db.column(sql, as_list(user_ids))

    def set_members(self, room_id: str, joined: dict[str, bool]) -> None:
        sql = "REPLACE INTO members (room_id, user_id, joined) VALUES (?, ?, ?)"
        self._db.run_many(sql, ((room_id, *member) for member in joined.items()))

    def remove_members(self, room_id: str, user_ids: Iterable[str]) -> None:
        self._db.run(f"DELETE FROM members WHERE room_id = ? AND user_id IN {LIST}", room_id, as_list(user_ids))


class SeenToken(NamedTuple):
    token: str
    # The token that it was asked for with.
    since: str | None


class SyncTokenRows(Tables):
    def find(self, token: str | None) -> SeenToken | None:
        rows = self._db.run("SELECT token, since FROM sync_tokens WHERE token = ?", token)
        return SeenToken._make(rows[0]) if rows else None

    def add(self, token: str, since: str | None) -> None:
        self._db.run("INSERT INTO sync_tokens (token, since) VALUES (?, ?)", token, since)
