"""Lines between locust and `pqmatrix-loadtest run`, which measures the server while every community waits."""

from msgspec import Struct

from .tally import Tally


class Progress(Struct, tag=True):
    days: float


class Pause(Struct, tag=True):
    """One community has ended a stage. Each stage starts when a line arrives on locust's standard input."""

    tally: Tally
