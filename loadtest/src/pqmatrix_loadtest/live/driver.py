"""Runs one device's flows side by side, in greenlets."""

import time
from collections.abc import Callable
from typing import TypeVar

import gevent
import gevent.event
import gevent.pool

from pqmatrix._machine import Compute, Flow, Request, Response, Start, Step, Wait, limits

T = TypeVar("T")


class Driver:
    def __init__(self, exchange: Callable[[Request], Response], background: gevent.pool.Group) -> None:
        self._exchange, self._background = exchange, background
        self._waiting: dict[gevent.event.Event, Callable[[], bool]] = {}

    def run(self, flow: Flow[T]) -> T:
        try:
            step = flow.send(None)
            while True:
                self._wake()
                step = flow.send(self._carry_out(step))
        except StopIteration as stop:
            result: T = stop.value
            return result
        finally:
            flow.close()
            self._wake()

    def _carry_out(self, step: Step) -> object:
        match step:
            case Request(timeout=timeout):
                with gevent.Timeout(timeout and timeout / limits.SECOND, False):
                    return self._exchange(step)
                return Response(0, timed_out=True)
            case Start(flow):
                self._background.spawn(self.run, flow)
            case Wait(until, patience):
                return self._wait(until, patience)
            case Compute(work):
                return work()
        return None

    def _wait(self, until: Callable[[], bool], patience: int | None) -> bool:
        end = None if patience is None else time.monotonic() + patience / limits.SECOND
        # Another flow can make the condition false again before this one has woken.
        while not until() and (end is None or time.monotonic() < end):
            self._waiting[woken := gevent.event.Event()] = until
            try:
                woken.wait(None if end is None else max(0, end - time.monotonic()))
            finally:
                del self._waiting[woken]
        return until()

    def _wake(self) -> None:
        for woken, until in self._waiting.items():
            if until():
                woken.set()
