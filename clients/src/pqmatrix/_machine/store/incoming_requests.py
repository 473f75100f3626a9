"""The `requests` table: what others asked of us. A held request waits for the application to verify its device."""

from collections.abc import Iterable
from typing import NamedTuple

from ..base import limits
from ..base.wire import Subject
from .database import LIST, Tables, as_list, placeholders


class IncomingRequest(NamedTuple):
    subject: Subject
    room_id: str
    name: str
    user_id: str
    device_id: str
    request_id: str
    latest: int = 0
    # These three are None for a classical request, which nothing authenticates.
    device: int | None = None
    prekey: bytes | None = None
    suite: int | None = None
    authenticated: bool = False
    id: int | None = None


_COLUMNS = ", ".join(IncomingRequest._fields)
_NAMED = "(user_id, device_id, request_id) = (?, ?, ?)"


class IncomingRequestRows(Tables):
    def add(self, request: IncomingRequest, now: int) -> None:
        self._db.run(f"REPLACE INTO requests ({_COLUMNS}, created) VALUES ({placeholders(_COLUMNS)}, ?)", *request, now)

    def open_users(self) -> list[str]:
        return self._db.column("SELECT user_id FROM requests WHERE NOT held GROUP BY user_id ORDER BY min(id)")

    def open(self, user_id: str) -> list[IncomingRequest]:
        return self._where("user_id = ? AND NOT held ORDER BY id LIMIT ?", user_id, limits.REQUESTS_PER_ROUND)

    def held(self, user_id: str, device_ids: Iterable[str]) -> list[IncomingRequest]:
        return self._where(f"held AND user_id = ? AND device_id IN {LIST}", user_id, as_list(device_ids))

    def still_stands(self, request: IncomingRequest) -> bool:
        return bool(self._where("id = ?", request.id) == [request])

    def hold(self, request: IncomingRequest) -> None:
        self._db.run("UPDATE requests SET held = 1 WHERE id = ?", request.id)

    def release(self, user_id: str, device_id: str, request_id: str) -> None:
        self._db.run(f"UPDATE requests SET held = 0 WHERE {_NAMED}", user_id, device_id, request_id)

    def delete(self, request: IncomingRequest) -> None:
        self._db.run("DELETE FROM requests WHERE id = ?", request.id)

    def cancel(self, user_id: str, device_id: str, request_id: str) -> bool:
        """Returns whether the request was held, so that the application had been told of it."""
        sql = f"DELETE FROM requests WHERE {_NAMED} RETURNING held"
        return any(self._db.column(sql, user_id, device_id, request_id))

    def _where(self, condition: str, *parameters: object) -> list[IncomingRequest]:
        rows = self._db.run(f"SELECT {_COLUMNS} FROM requests WHERE {condition}", *parameters)
        return list(map(IncomingRequest._make, rows))
