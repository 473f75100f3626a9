"""The list of what we are missing, with the schedule for asking."""

from typing import NamedTuple

from ..base import limits
from ..base.wire import Subject
from ..context import Part
from .database import LIST, as_list

_COLUMNS = "id, subject, room_id, name, user_id, device_hint, pq_only, latest, tries, ask_sender"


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
    ask_sender: bool  # as well as our own verified devices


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
        ask_sender: bool = True,
        at_once: bool = False,
    ) -> None:
        """A closed want opens again for a later message, since its sender may have admitted us meanwhile."""
        now = self._context.now()
        [(row_id, is_closed, asked, known)] = self._store.run(
            """INSERT INTO wants
               (subject, room_id, name, user_id, device_hint, pq_only, latest, ask_sender, asked, delay, created)
               VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
               ON CONFLICT DO UPDATE SET ask_sender = max(ask_sender, excluded.ask_sender)
               RETURNING id, delay IS NULL, asked, latest""",
            *(subject, room_id, name, user_id, device_hint, pq_only, latest, ask_sender, now, delay, now),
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

    def reopen_sessions(self) -> None:
        self._store.run("UPDATE wants SET tries = 0, delay = 0 WHERE subject = ?", Subject.SESSION)

    def ask_afresh(self) -> None:
        """Give up the answers that are on their way, and ask for them again."""
        self._store.run("UPDATE wants SET tries = 0, delay = 0 WHERE id IN (SELECT want FROM awaited)")
        self._store.run("DELETE FROM awaited")

    def note_answered(self, wants: list[Want], device: int) -> None:
        """The device has given or refused what it could."""
        self._store.run(f"DELETE FROM awaited WHERE want IN {LIST} AND device = ?", _ids(wants), device)

    def note_refused(self, wants: list[Want]) -> None:
        self._store.run(f"UPDATE wants SET refused = latest WHERE id IN {LIST}", _ids(wants))

    def was_refused(self, room_id: str, session_id: str, user_id: str, index: int) -> bool:
        condition = "name = ? AND subject = ? AND room_id = ? AND user_id = ? AND refused >= ?"
        return bool(self._where(condition, session_id, Subject.SESSION, room_id, user_id, index))

    def close(self, wants: list[Want]) -> None:
        self._store.run(f"UPDATE wants SET delay = NULL WHERE id IN {LIST}", _ids(wants))

    def remove(self, wants: list[Want]) -> None:
        self._store.run(f"DELETE FROM wants WHERE id IN {LIST}", _ids(wants))

    def _where(self, condition: str, *parameters: object) -> list[Want]:
        return [Want(*row) for row in self._store.run(f"SELECT {_COLUMNS} FROM wants WHERE {condition}", *parameters)]


def _ids(wants: list[Want]) -> str:
    return as_list(want.id for want in wants)
