"""A guest's side: sends calls to one owner, and waits for their outcomes."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from itertools import count
from multiprocessing.connection import Client

from .._machine import Event
from . import limits
from .calls import LISTENER, Call, Farewell
from .channel import Channel, Kind, Message
from .packing import pack, unpack

_PULSE = Call((LISTENER, "has_claimed"))


class OwnerGone(Exception):
    def __init__(self, *, may_have_begun: bool) -> None:
        super().__init__()
        self.may_have_begun = may_have_begun


class OwnerSilent(Exception):
    """The owner's process lives, but its event loop does not run."""


class Link:
    """Its methods return packed outcomes.

    Waits are counted in pulses, and not by the clock, so the time for which we were stopped ourselves does not count.

    Args:
        on_end: Is called when the connection has ended, in another thread.
    """

    def __init__(self, address: str, key: bytes, on_end: Callable[[], None]) -> None:
        self._on_end = on_end
        self._numbers = count(1)
        # Each gets its outcome, or None if the connection ends first.
        self._pending: dict[int, Future[bytes | None]] = {}
        self._guard = threading.Lock()
        self._farewell: Farewell | None = None
        self._has_answered = False
        self.has_ended = False
        self._channel = Channel(lambda: Client(address), key, self._receive, is_owner=False)
        self._channel.start()

    @property
    def last_events(self) -> list[Event]:
        """What an owner that has left still held for us."""
        return self._farewell.events if self._farewell else []

    def call(self, call: Call) -> bytes:
        """Blocks, as a call to a machine in this process does."""
        number, answer = self._send(Kind.CALL, call)
        for _ in _pulses():
            if wait([answer], limits.PULSE_SECONDS).done:
                return self._outcome(number, answer)
        raise OwnerSilent

    async def run(self, call: Call, kind: Kind = Kind.FLOW) -> bytes:
        """A flow may take any time, so long as the owner answers plain calls meanwhile."""
        number, answer = self._send(kind, call)
        loop, arrived = asyncio.get_running_loop(), asyncio.Event()

        def wake(_: object) -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(arrived.set)

        answer.add_done_callback(wake)
        try:
            while True:
                pulse = None
                for _ in _pulses():
                    with suppress(TimeoutError):
                        async with asyncio.timeout(limits.PULSE_SECONDS):
                            await arrived.wait()
                    if answer.done():
                        return self._outcome(number, answer)
                    if pulse and pulse.done():
                        break
                    with suppress(OwnerGone):
                        pulse = pulse or self._send(Kind.CALL, _PULSE)[1]
                else:
                    raise OwnerSilent
        except asyncio.CancelledError:
            with self._guard:
                self._pending.pop(number, None)
            self._channel.send(Message(Kind.CANCEL, number))
            raise

    def close(self) -> None:
        self._channel.cut()

    def _send(self, kind: Kind, call: Call) -> tuple[int, Future[bytes | None]]:
        number, payload, answer = next(self._numbers), pack(call), Future[bytes | None]()
        with self._guard:
            if self.has_ended:
                raise OwnerGone(may_have_begun=False)
            self._pending[number] = answer
        self._channel.send(Message(kind, number, payload))
        return number, answer

    def _outcome(self, number: int, answer: Future[bytes | None]) -> bytes:
        if (outcome := answer.result()) is None:
            raise OwnerGone(may_have_begun=number in self._farewell.cut_off if self._farewell else self._has_answered)
        return outcome

    def _receive(self, message: Message | None) -> None:
        if message is None:
            with self._guard:
                self.has_ended = True
                while self._pending:
                    self._pending.popitem()[1].set_result(None)
            self._on_end()
        elif message.kind is Kind.FAREWELL:
            self._farewell = unpack(message.payload)
        else:
            self._has_answered = True
            with self._guard:
                if answer := self._pending.pop(message.number, None):
                    answer.set_result(message.payload)


def _pulses() -> range:
    return range(max(round(limits.SILENCE_SECONDS / limits.PULSE_SECONDS), 2))
