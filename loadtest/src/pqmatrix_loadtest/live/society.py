"""Who there is in a live run: people, their devices, and rooms whose sizes have a long tail."""

import bisect
import itertools
import math
from collections.abc import Sequence
from random import Random

from ..load.population import device_counts, room_sizes
from ..load.workload import Workload

# Of the devices, those in the largest room. A room of 1,000 devices is large on any server.
_LARGEST_SHARE, _LARGEST_DEVICES = 0.32, 1000
# Of the devices, those that are replaced by a new login during the run.
_SPARE_SHARE = 0.002


def spare_devices(devices: int) -> int:
    return math.ceil(devices * _SPARE_SHARE)


def counts_for(devices: int, workload: Workload) -> list[int]:
    """How many devices each person has, spare ones included."""
    total = devices + spare_devices(devices)
    counts = device_counts(max(2, round(total / workload.devices_per_user)), workload)
    while excess := sum(counts) - total:
        counts[counts.index(max(counts))] -= 1 if excess > 0 else -1
    return counts


class Society:
    def __init__(self, counts: Sequence[int], online: int, largest_room: int | None, workload: Workload) -> None:
        """People have `counts` devices, numbered in that order. Those beyond `online` are spare: they log in later."""
        random = Random(f"{workload.seed} society")
        self.owners = [person for person, count in enumerate(counts) for _ in range(count)]
        ends = list(itertools.accumulate(counts))
        extras = [end - 1 for end, count in zip(ends, counts, strict=True) if count > 1]
        self.spare = sorted(random.sample(extras, min(len(extras), len(self.owners) - online)))
        #: Each person's devices, without the spare ones.
        self.devices = [
            sorted({*range(end - count, end)}.difference(self.spare)) for end, count in zip(ends, counts, strict=True)
        ]
        order = random.sample(range(len(counts)), len(counts))
        reached = list(itertools.accumulate(len(self.devices[person]) for person in order))
        wanted = largest_room or min(_LARGEST_DEVICES, math.ceil(online * _LARGEST_SHARE))
        largest = order[: max(2, bisect.bisect_left(reached, wanted) + 1)]
        #: The people in each room at the start. The first room is the largest.
        self.rooms = [largest]
        # Dealing from shuffled decks gives everyone about as many rooms.
        deck = order[len(largest) :]
        for size in room_sizes(len(counts), len(largest), workload)[1:]:
            members: dict[int, None] = {}
            while len(members) < size:
                deck = deck or random.sample(order, len(order))
                members[deck.pop()] = None
            self.rooms.append(list(members))

    @property
    def first_devices(self) -> list[int]:
        return [device for own in self.devices for device in own]

    def room_devices(self, room: int) -> int:
        return sum(len(self.devices[person]) for person in self.rooms[room])
