"""Lets several front ends use one machine. Each hears every event once, and one of them does the verifying."""

from collections import deque
from itertools import count

from ..base import limits
from ..base.events import Event
from ..base.flows import Flow, Wait
from ..parts import Parts

# The front end whose syncs go to `receive_sync`.
MAIN = 0


class ListenerDoor:
    def __init__(self, parts: Parts) -> None:
        self._context = parts.context
        self._ids = count(MAIN + 1)
        self._queues = {MAIN: deque[Event](maxlen=limits.UNTAKEN_EVENTS)}
        self._claims = [MAIN]

    def share(self) -> None:
        """From now on, to-device events that are not for the machine come as `PlainMail`.

        A send also stops marking devices as ignored, since another front end may want only verified readers.
        """
        self._context.is_shared = True

    @property
    def is_shared(self) -> bool:
        return self._context.is_shared

    def add(self) -> int:
        self._hand_round()
        self._queues[listener := next(self._ids)] = deque(maxlen=limits.UNTAKEN_EVENTS)
        return listener

    def remove(self, listener: int) -> None:
        del self._queues[listener]
        self._claims = [other for other in self._claims if other != listener]

    def take(self, listener: int) -> list[Event]:
        return list(iter(lambda: self.take_one(listener), None))

    def take_one(self, listener: int) -> Event | None:
        self._hand_round()
        return queue.popleft() if (queue := self._queues[listener]) else None

    def wait(self, listener: int, patience: int) -> Flow[bool]:
        """Whether the listener has events, after at most `patience` milliseconds."""
        return bool((yield Wait(lambda: bool(self._context.events or self._queues.get(listener)), patience)))

    def claim_verification(self, listener: int) -> None:
        self._claims = [*(other for other in self._claims if other != listener), listener]

    @property
    def verifier(self) -> int:
        """The one listener that may answer verification steps. Any other would cancel steps that it cannot place."""
        return self._claims[-1]

    def _hand_round(self) -> None:
        while self._context.events:
            event = self._context.events.popleft()
            for queue in self._queues.values():
                queue.append(event)
