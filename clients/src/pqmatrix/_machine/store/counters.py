"""The `counters` table, for rate limits and back-offs."""

from .database import Tables


class Counters(Tables):
    def get(self, name: str) -> tuple[int, int]:
        """The count, and since when it runs."""
        rows = self._db.run("SELECT count, since FROM counters WHERE name = ?", name)
        return (rows[0][0], rows[0][1]) if rows else (0, 0)

    def set(self, name: str, count: int, since: int) -> None:
        with self._db.transaction(durable=False):
            self._db.run("REPLACE INTO counters (name, count, since) VALUES (?, ?, ?)", name, count, since)

    def clear(self, name: str) -> None:
        self._db.run("DELETE FROM counters WHERE name = ?", name)
