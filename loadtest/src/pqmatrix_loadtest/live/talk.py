"""Who says what in a live run, and which keys the past would have left them with."""

import bisect
import itertools
from collections.abc import Sequence
from random import Random

from ..load.plan import draw_text
from ..load.population import SMALLEST_GROUP
from ..load.workload import Workload
from ..renewal import new_epoch_share, new_session_share
from .actions import Say, Share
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

    def readers_per_message(self) -> float:
        """The mean number of other people's devices that read a message in a room other than the largest."""
        society = self._society
        return sum(
            share * society.room_devices(room) * (1 - 1 / len(society.rooms[room]))
            for room, share in self._shares.items()
            if room or len(self._shares) == 1
        )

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

    def warm_up(self, messages: Sequence[Say]) -> list[Share]:
        """The shares that give these messages' senders their channels, epochs and sessions.

        As many rooms are left out as would need a new epoch. Their first message is a first contact too.
        """
        rooms = dict.fromkeys(message.room for message in messages)
        cold = {room for room in rooms if self._random.random() < new_epoch_share(self._rate(room), self._leaves(room))}
        pairs = dict.fromkeys((message.device, message.room) for message in messages if message.room not in cold)
        return [Share(0, device, room) for device, room in pairs]

    def _rate(self, room: int) -> float:
        return self.daily_messages * self._shares[room]

    def _leaves(self, room: int) -> float:
        size = len(self._society.rooms[room])
        return self._leaves_per_seat * size if size >= SMALLEST_GROUP else 0

    def _room_shares(self) -> dict[int, float]:
        """Each room's share of the messages: its activity, times the power of its size that gives the workload's
        `received_per_user_day`.
        """
        workload, sizes = self._workload, [len(self._society.rooms[room]) for room in self._rooms]
        # The few large rooms decide the load, so chance must not decide their activity.
        spreads = (workload.room_activity_spread if size < 10 * SMALLEST_GROUP else 0 for size in sizes)
        activities = [self._random.lognormvariate(-(spread**2) / 2, spread) for spread in spreads]
        low, high, wanted = -4.0, 4.0, 1 + workload.received_per_user_day / workload.sent_per_user_day
        for _ in range(30):
            power = (low + high) / 2
            weights = [activity * size**power for activity, size in zip(activities, sizes, strict=True)]
            total = sum(weights)
            mean = sum(weight * size for weight, size in zip(weights, sizes, strict=True)) / total
            low, high = (power, high) if mean < wanted else (low, power)
        return {room: weight / total for room, weight in zip(self._rooms, weights, strict=True)}
