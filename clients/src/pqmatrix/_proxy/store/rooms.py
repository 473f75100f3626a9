"""The rooms that each client is in, and what it has been told of their protection."""

from collections.abc import Iterable

from .clients import Client
from .database import LIST, Tables, as_list


class RoomRows(Tables):
    def joined(self, client: Client, among: Iterable[str]) -> set[str]:
        sql = f"SELECT room_id FROM rooms WHERE client = ? AND is_joined AND room_id IN {LIST}"
        return set(self._db.column(sql, client.id, as_list(among)))

    def set_joined(self, client: Client, room_ids: Iterable[str], *, is_joined: bool) -> None:
        self._db.run(
            """INSERT INTO rooms (client, room_id, is_joined) SELECT ?, value, ? FROM json_each(?) WHERE TRUE
               ON CONFLICT DO UPDATE SET is_joined = excluded.is_joined, told = ''
               WHERE is_joined != excluded.is_joined""",
            *(client.id, is_joined, as_list(room_ids)),
        )

    def start_afresh(self, client: Client) -> None:
        """For a first sync, after which the client has none of our notices. What it expects stays."""
        self._db.run("UPDATE rooms SET is_joined = 0, told = '' WHERE client = ?", client.id)

    def told(self, client: Client, room_id: str) -> str:
        return self._db.value("SELECT told FROM rooms WHERE client = ? AND room_id = ?", client.id, room_id) or ""

    def set_told(self, client: Client, room_id: str, told: str) -> None:
        self._db.run("UPDATE rooms SET told = ? WHERE client = ? AND room_id = ?", told, client.id, room_id)

    def expects_post_quantum(self, client: Client, room_id: str) -> bool:
        sql = "SELECT expects_post_quantum FROM rooms WHERE client = ? AND room_id = ?"
        return bool(self._db.value(sql, client.id, room_id))

    def set_expectation(self, client: Client, room_id: str, *, post_quantum: bool) -> None:
        self._db.run(
            """INSERT INTO rooms (client, room_id, expects_post_quantum) VALUES (?1, ?2, ?3)
               ON CONFLICT DO UPDATE SET expects_post_quantum = ?3 WHERE expects_post_quantum != ?3""",
            *(client.id, room_id, post_quantum),
        )
