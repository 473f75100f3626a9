"""Who says what in a live run, and which keys the past would have left them with."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Sequence
from random import Random

from ..load.plan import draw_text
from ..load.population import SMALLEST_GROUP, size_power
from ..load.workload import Workload
from ..renewal import new_epoch_share, new_session_share
from .actions import Say
from .society import Society


class Talk:
    def __init__(self, society: Society, workload: Workload, speakers: Sequence[Sequence[int]], random: Random) -> None:
        """`speakers` has each room's devices that may speak."""
        self._society, self._workload, self._speakers, self._random = society, workload, speakers, random
        self._rooms = sorted((r for r in range(len(society.rooms)) if speakers[r]), key=lambda r: len(society.rooms[r]))
        self._shares = self._room_shares()
        group_seats = sum(len(members) for members in society.rooms if len(members) >= SMALLEST_GROUP)
        daily_leaves = len(society.devices) * workload.joins_and_leaves_per_user_week / 2 / 7
        self._leaves_per_seat = daily_leaves / max(1, group_seats)

    @property
    def daily_messages(self) -> float:
        return len(self._society.devices) * self._workload.sent_per_user_day

    def messages(self, count: int, seconds: float, *, in_largest: int = 0) -> list[Say]:
        """At random times. Rooms are drawn at even steps through their shares, so that a short script is typical.

        The largest room gets at least `in_largest` of them, at even times.
        """
        bounds = list(itertools.accumulate(self._shares.values()))
        steps = ((step + 0.5) / count * bounds[-1] for step in range(count))
        rooms = [self._rooms[bisect.bisect_left(bounds, step)] for step in steps]
        large = max(rooms.count(0), in_largest) if self._speakers[0] else 0
        times = [(self._random.uniform(0, seconds), room) for room in rooms if room]
        times += [((step + 0.5) / large * seconds, 0) for step in range(large)]
        return [self.say(at, room) for at, room in sorted(times)]

    def say(self, at: float, room: int, device: int | None = None) -> Say:
        speakers = self._speakers[room]
        is_over = self._random.random() < new_session_share(self._rate(room) / len(speakers), self._leaves(room))
        text = draw_text(self._random, self._workload)
        return Say(at, self._random.choice(speakers) if device is None else device, room, text, is_over)

    def warm_up(self, messages: Sequence[Say]) -> list[Say]:
        """Earlier messages, which give these messages' senders their channels, epochs and sessions.

        As many rooms are left out as would need a new epoch. Their first message is a first contact too.
        """
        rooms = dict.fromkeys(message.room for message in messages)
        cold = {room for room in rooms if self._random.random() < new_epoch_share(self._rate(room), self._leaves(room))}
        pairs = dict.fromkeys((message.device, message.room) for message in messages if message.room not in cold)
        return [Say(0, device, room, draw_text(self._random, self._workload)) for device, room in pairs]

    def _rate(self, room: int) -> float:
        return self.daily_messages * self._shares[room]

    def _leaves(self, room: int) -> float:
        size = len(self._society.rooms[room])
        return self._leaves_per_seat * size if size >= SMALLEST_GROUP else 0

    def _room_shares(self) -> dict[int, float]:
        """Each room's share of the messages: its activity, times a power of its size."""
        workload, sizes = self._workload, [len(self._society.rooms[room]) for room in self._rooms]
        # The few large rooms decide the load, so chance must not decide their activity.
        spreads = (workload.room_activity_spread if size < 10 * SMALLEST_GROUP else 0 for size in sizes)
        activities = [self._random.lognormvariate(-(spread**2) / 2, spread) for spread in spreads]
        rooms: defaultdict[int, float] = defaultdict(float)
        for size, activity in zip(sizes, activities, strict=True):
            rooms[size] += activity
        power = size_power(rooms, workload)
        total = sum(activity * size**power for size, activity in rooms.items())
        return {r: a * size**power / total for r, a, size in zip(self._rooms, activities, sizes, strict=True)}
