"""One mishap in the middle of an action: a failed request, a crash, a full disk, or a sync that overtakes it."""

import sqlite3

from pqmatrix import StoreError
from pqmatrix._machine.base.flows import RequestFailed, Response
from simulation.oracle import Violation
from support.actors import Crash

# How many chances to strike each kind may let pass.
MISHAPS = {
    "refused": 6, "unanswered": 6, "crash before": 6, "crash after": 6, "crash in write": 60, "overtaken": 12,
    "failed write": 60, "full disk": 1,
}  # fmt: skip
_UNLIMITED_PAGES = 2**30


class _Connection:
    """An SQLite connection that calls back before each write."""

    def __init__(self, connection, before_write):
        self._connection, self._before_write = connection, before_write

    def __getattr__(self, name):
        return getattr(self._connection, name)

    def execute(self, sql, parameters=()):
        if sql.startswith(("INSERT", "REPLACE", "UPDATE", "DELETE")):
            self._before_write()
        return self._connection.execute(sql, parameters)

    def executemany(self, sql, rows):
        self._before_write()
        return self._connection.executemany(sql, rows)


class Mishap:
    def __init__(self, dice, totals, actor, overtake):
        self._totals, self._actor, self._overtake = totals, actor, overtake
        self._kind = dice.choice([None] * 7 + list(MISHAPS))
        self._countdown = dice.randrange(MISHAPS.get(self._kind, 1))

    def befall(self, action):
        """Returns whether the action came to its end."""
        actor, store = self._actor, self._actor.database
        hooks, connection = (actor.before_request, actor.after_request), store.connection
        actor.before_request, actor.after_request = self._before_request, self._after_request
        actor.after_pause = self._after_pause
        if self._kind in ("crash in write", "failed write"):
            store._connection = _Connection(connection, self._before_write)
        elif self._kind == "full disk":
            connection.execute("PRAGMA max_page_count = 1")  # SQLite raises this to the present size.
        try:
            action()
        except RequestFailed:
            return False
        except Crash:
            actor.restart()
            return False
        except StoreError:
            if self._kind not in ("failed write", "full disk"):
                raise
            self._totals["full disk"] += self._kind == "full disk"
            return False
        except sqlite3.Error as error:
            raise Violation("store errors have their own type", error) from error
        finally:
            if self._kind in ("failed write", "full disk"):
                actor.finish_jobs()  # Or one would report the full disk to a later action.
            actor.before_request, actor.after_request = hooks
            actor.after_pause = lambda: None
            store._connection = connection
            connection.execute(f"PRAGMA max_page_count = {_UNLIMITED_PAGES}")
        return True

    def _strikes(self, kind):
        if kind != self._kind:
            return False
        self._countdown -= 1
        self._totals[kind] += self._countdown == -1
        return self._countdown == -1

    def _before_request(self, _):
        if self._strikes("crash before"):
            raise Crash
        return Response(503) if self._strikes("refused") else None

    def _after_request(self, _):
        if self._strikes("crash after"):
            raise Crash
        self._after_pause()
        return Response(0) if self._strikes("unanswered") else None

    def _after_pause(self):
        if self._overtake and self._strikes("overtaken"):
            self._overtake()

    def _before_write(self):
        if self._strikes("crash in write"):
            raise Crash
        # Once one write has failed, all do until the action ends.
        if self._strikes("failed write") or (self._kind == "failed write" and self._countdown < 0):
            raise sqlite3.OperationalError("database or disk is full")
