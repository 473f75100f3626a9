"""Who there is: communities, their devices and their first rooms.

Sizes are evenly spaced quantiles of their distributions, so that a small community is a typical one.
"""

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Mapping
from random import Random

from .workload import Workload

SMALLEST_GROUP = 3


def default_active(users: int, workload: Workload) -> int:
    """One community below 1,000 users, and one more for each further power of ten."""
    return min(users, workload.community_size * max(1, int(math.log10(users)) - 1))


def community_sizes(people: int, workload: Workload) -> list[int]:
    count = max(1, people // workload.community_size)
    return [len(range(first, people, count)) for first in range(count)]


def device_counts(people: int, workload: Workload) -> list[int]:
    another = 1 - 1 / workload.devices_per_user
    return [1 + int(math.log(quantile, another)) if another else 1 for quantile in _quantiles(people)]


def room_sizes(people: int, largest: int, workload: Workload) -> list[int]:
    """The people in each room, the largest first: the fewest rooms that give everyone `rooms_per_user`."""

    def sizes(count: int) -> list[int]:
        pairs = round(count * workload.one_to_one_room_share)
        return group_sizes(count - pairs, largest, workload) + [2] * pairs

    seats = people * workload.rooms_per_user
    return sizes(bisect.bisect_left(range(math.ceil(seats)), seats, key=lambda count: sum(sizes(count))))


def first_rooms(people: int, workload: Workload, random: Random) -> list[list[int]]:
    """The members of each room."""
    rooms: list[list[int]] = []
    memberships: Counter[int] = Counter()
    for size in room_sizes(people, people, workload):
        free = [person for person in range(people) if memberships[person] < workload.max_rooms_per_user]
        # Those without a room come first.
        order = sorted(random.sample(free, len(free)), key=lambda person: memberships[person] > 0)
        choices = (sorted(members) for members in itertools.combinations(order, max(2, min(size, len(order)))))
        if members := next((choice for choice in choices if size > 2 or choice not in rooms), None):
            rooms.append(members)
            memberships.update(members)
    return rooms


def size_power(rooms: Mapping[int, float], workload: Workload) -> float:
    """The power of a room's size by which messages must choose rooms, to give `received_per_user_day`.

    `rooms` has how many there are of each size.
    """
    low, high, wanted = -4.0, 4.0, 1 + workload.received_per_user_day / workload.sent_per_user_day
    for _ in range(30):
        power = (low + high) / 2
        excess = sum(count * size**power * (size - wanted) for size, count in rooms.items())
        low, high = (power, high) if excess < 0 else (low, power)
    return power


def group_sizes(count: int, largest: int, workload: Workload, *, is_reached: bool = True) -> list[int]:
    """The largest first. With `is_reached`, the first has `largest` people whatever the distribution says."""
    sizes = [int(SMALLEST_GROUP * quantile ** (-1 / workload.group_size_exponent)) for quantile in _quantiles(count)]
    return [largest if is_reached and not rank else min(size, largest) for rank, size in enumerate(sizes)]


def _quantiles(count: int) -> list[float]:
    return [(rank + 0.5) / count for rank in range(count)]
