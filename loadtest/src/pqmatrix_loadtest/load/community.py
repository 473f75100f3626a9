"""Plays a plan on a simulated clock, and checks that everyone reads what they should."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from pqmatrix import Settings
from pqmatrix._machine.base.flows import Request, Response

from ..driving import Json
from ..homeserver import Account
from .clients import Classical, PostQuantum
from .device import Device
from .meter import count_exchange
from .plan import Message, Plan
from .tally import Tally
from .workload import Workload

# Returns the response, and the bytes of both sets of headers.
Transport = Callable[[Account, Request], tuple[Response, int]]
_DAY = 86400
# The second sync lets the server delete the mail of the first. Later ones give key requests their time.
_CLOSING_SYNCS, _MAX_CLOSING_SYNCS, _CLOSING_PAUSE = 2, 6, 60


class Community:
    def __init__(
        self, workload: Workload, number: int, accounts: Sequence[Account], transport: Transport, *, classical: bool
    ) -> None:
        self._workload, self._transport = workload, transport
        self._now = time.time()
        self._tally = Tally()
        people = list(dict.fromkeys(account.user_id for account in accounts))
        self._plan = Plan(workload, number, [people.index(account.user_id) for account in accounts])
        settings = Settings(kem=workload.kem, min_kem=workload.kem)
        make = Classical if classical else partial(PostQuantum, settings=settings)
        self._devices = [Device(a.user_id, make(a, lambda: self._now), partial(self._exchange, a)) for a in accounts]
        self._room_ids: list[str] = []
        # For each device, the content that it has yet to read, by event id.
        self._unread: list[dict[str, Json]] = [{} for _ in accounts]

    def publish_keys(self) -> None:
        for device in self._devices:
            device.sync()
            device.upkeep()

    def make_rooms(self) -> None:
        for members in self._plan.rooms:
            creator, *others = (self._devices[self._plan.device_of(person)] for person in members)
            self._room_ids.append(creator.create_room())
            for device in others:
                device.set_membership(self._room_ids[-1], joins=True)

    def live(self, days: int) -> Iterator[float]:
        """Yields the length of each tick in days, once it is played."""
        for _ in range(days * self._workload.ticks_per_day):
            self._play_tick()
            yield 1 / self._workload.ticks_per_day

    def close_phase(self) -> Tally:
        """Bring every device up to date, so that no cost moves into the next phase. Returns this phase's tally."""
        for done in range(_MAX_CLOSING_SYNCS):
            if done >= _CLOSING_SYNCS and not any(self._unread):
                break
            self._now += _CLOSING_PAUSE
            for number, device in enumerate(self._devices):
                self._read(number)
                device.upkeep()
        tally, self._tally = self._tally, Tally()
        tally.undecryptable = sum(map(len, self._unread))
        self._unread = [{} for _ in self._devices]
        return tally

    def close(self) -> None:
        for device in self._devices:
            device.client.close()

    def _play_tick(self) -> None:
        tick = self._plan.tick()
        for room, person, joins in tick.changes:
            self._devices[self._plan.device_of(person)].set_membership(self._room_ids[room], joins=joins)
        end = self._now + _DAY / self._workload.ticks_per_day
        step = (end - self._now) / (len(tick.turns) + 1)
        for number, messages in tick.turns.items():
            self._now += step
            self._read(number)
            self._devices[number].upkeep()
            for message in messages:
                self._say(self._devices[number], message)
        self._now = end

    def _say(self, device: Device, message: Message) -> None:
        tally, room_id = self._tally, self._room_ids[message.room]
        content = {"msgtype": "m.text", "body": message.text}
        started = time.perf_counter()
        encrypted = device.encrypt(room_id, content)
        tally.messages += 1
        tally.received += message.recipients
        tally.copies += len(message.readers) + 1
        if not message.is_sampled:
            return
        event_id = device.send(room_id, encrypted)
        tally.messages_on_wire += 1
        tally.copies_on_wire += len(message.readers) + 1
        for reader in message.readers:
            self._unread[reader][event_id] = content
        if message.timed_reader is not None:
            self._read(message.timed_reader)
            if event_id not in self._unread[message.timed_reader]:
                tally.latencies_ms.append(1000 * (time.perf_counter() - started))
            self._devices[message.timed_reader].upkeep()

    def _read(self, number: int) -> None:
        unread = self._unread[number]
        for event_id, content in self._devices[number].sync().items():
            if unread.get(event_id) == content:
                del unread[event_id]
                self._tally.decrypted += 1

    def _exchange(self, account: Account, request: Request) -> Response:
        response, header_bytes = self._transport(account, request)
        count_exchange(self._tally, request, response, header_bytes)
        return response
