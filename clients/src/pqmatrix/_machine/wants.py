"""The list of what we are missing, with the schedule for asking."""

from typing import NamedTuple

from . import limits
from .context import Part
from .store import LIST, as_list
from .wire import Subject

_COLUMNS = "id, subject, room_id, name, user_id, device_hint, pq_only, latest, tries"


class Want(NamedTuple):
    id: int
    subject: Subject
    room_id: str
    name: str
    user_id: str
    device_hint: str
    pq_only: bool
    latest: int  # the highest Megolm index that we could not read
    tries: int


class Wants(Part):
    """A want whose `delay` is null is closed: refused, answered in part, or asked for often enough."""

    def add(
        self,
        subject: Subject,
        room_id: str,
        name: str,
        user_id: str,
        device_hint: str,
        *,
        pq_only: bool = True,
        latest: int = 0,
        delay: int = 0,
        at_once: bool = False,
    ) -> None:
        """A closed want opens again for a later message, since its sender may have admitted us meanwhile."""
        now = self._context.now()
        [(row_id, is_closed, asked, known)] = self._store.run(
            """INSERT INTO wants (subject, room_id, name, user_id, device_hint, pq_only, latest, asked, delay, created)
               VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET id = id
               RETURNING id, delay IS NULL, asked, latest""",
            *(subject, room_id, name, user_id, device_hint, pq_only, latest, now, delay, now),
        )
        self._store.run("UPDATE wants SET latest = ? WHERE id = ? AND latest < ?", latest, row_id, latest)
        if at_once or (is_closed and (latest > known or self._context.elapsed(asked) >= limits.DAY)):
            self._store.run("UPDATE wants SET tries = 0, delay = 0 WHERE id = ?", row_id)

    def find(self, subject: Subject, room_id: str, name: str) -> list[Want]:
        return self._where("name = ? AND subject = ? AND room_id = ?", name, subject, room_id)

    def open_sessions(self) -> list[Want]:
        return self._where("delay IS NOT NULL AND subject = ?", Subject.SESSION)

    def due(self) -> list[Want]:
        return self._where(
            "delay IS NOT NULL AND abs(? - asked) >= delay ORDER BY asked LIMIT 500", self._context.now()
        )

    def postpone(self, want: Want) -> None:
        tries = want.tries + 1
        delay = limits.ASK_DELAYS[tries] if tries < len(limits.ASK_DELAYS) else None
        self._store.run(
            "UPDATE wants SET tries = ?, asked = ?, delay = ? WHERE id = ? AND delay IS NOT NULL",
            tries,
            self._context.now(),
            delay,
            want.id,
        )

    def hasten(self, user_id: str) -> None:
        """Our last requests to this user went into a broken channel."""
        self._store.run("UPDATE wants SET delay = 0 WHERE delay IS NOT NULL AND user_id = ?", user_id)

    def close(self, wants: list[Want]) -> None:
        self._store.run(f"UPDATE wants SET delay = NULL WHERE id IN {LIST}", as_list(want.id for want in wants))

    def remove(self, wants: list[Want]) -> None:
        self._store.run(f"DELETE FROM wants WHERE id IN {LIST}", as_list(want.id for want in wants))

    def _where(self, condition: str, *parameters: object) -> list[Want]:
        return [Want(*row) for row in self._store.run(f"SELECT {_COLUMNS} FROM wants WHERE {condition}", *parameters)]
