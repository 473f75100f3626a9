"""Clocks and counters."""

import sqlite3
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ..errors import CommandError
from .options import Options


class BenchError(CommandError):
    """A measured operation did not do its job, so its time means nothing."""


class Unavailable(Exception):
    """A suite needs something that this machine lacks. The message says how to supply it."""


def check(condition: object, failure: str) -> None:
    if not condition:
        raise BenchError(failure)


def microseconds(operation: Callable[[], object], options: Options) -> float:
    """The median of as many calls as fit in the time allowed, and of one for each round at least."""
    times: list[float] = []
    deadline = time.perf_counter() + options.seconds
    while (start := time.perf_counter()) < deadline or len(times) < options.rounds:
        operation()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def medians(samples: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """The lower median, so that a count of bytes stays one that was seen."""
    return {name: statistics.median_low(sample[name] for sample in samples) for name in samples[0]}


@dataclass
class Cost:
    ms: float = 0
    cpu_ms: float = 0
    sent: int = 0
    received: int = 0
    # The part of both that goes to learning who is in a room: syncs, room state and device lists.
    membership: int = 0
    # Of the bytes sent, those of the wraps' upload.
    wraps: int = 0


class Meter:
    """What clients spend. The server shares their thread, so its time is taken out."""

    def __init__(self) -> None:
        self.cost = Cost()

    @contextmanager
    def measuring(self) -> Iterator[Cost]:
        self.cost = Cost()
        try:
            with self._timing(+1):
                yield self.cost
        finally:
            self.cost = Cost()

    @contextmanager
    def paused(self) -> Iterator[Cost]:
        with self._timing(-1):
            yield self.cost

    @contextmanager
    def _timing(self, sign: int) -> Iterator[None]:
        wall, cpu = time.perf_counter(), time.process_time()
        yield
        self.cost.ms += sign * (time.perf_counter() - wall) * 1000
        self.cost.cpu_ms += sign * (time.process_time() - cpu) * 1000


def stored_bytes(database: sqlite3.Connection) -> int:
    """The length of all values. A file's size would move in pages, and hide small differences."""
    columns = database.execute(
        "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table'"
    ).fetchall()
    return sum(
        int(database.execute(f'SELECT total(length(CAST("{column}" AS BLOB))) FROM "{table}"').fetchone()[0])
        for table, column in columns
    )
