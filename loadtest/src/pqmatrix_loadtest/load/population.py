"""Who there is: communities, their devices and their first rooms.

Sizes are evenly spaced quantiles of their distributions, so that a small community is a typical one.
"""

import itertools
import math
from collections import Counter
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


def first_rooms(people: int, workload: Workload, random: Random) -> list[list[int]]:
    """The members of each room."""
    for count in itertools.count(1):
        pairs = round(count * workload.one_to_one_room_share)
        sizes = _group_sizes(count - pairs, people, workload) + [2] * pairs
        if sum(sizes) >= people * workload.rooms_per_user:
            break
    rooms: list[list[int]] = []
    memberships: Counter[int] = Counter()
    for size in sizes:
        free = [person for person in range(people) if memberships[person] < workload.max_rooms_per_user]
        # Those without a room come first.
        order = sorted(random.sample(free, len(free)), key=lambda person: memberships[person] > 0)
        choices = (sorted(members) for members in itertools.combinations(order, max(2, min(size, len(order)))))
        if members := next((choice for choice in choices if size > 2 or choice not in rooms), None):
            rooms.append(members)
            memberships.update(members)
    return rooms


def _group_sizes(count: int, people: int, workload: Workload) -> list[int]:
    sizes = [int(SMALLEST_GROUP * quantile ** (-1 / workload.group_size_exponent)) for quantile in _quantiles(count)]
    return [min(size, people) if rank else people for rank, size in enumerate(sizes)]


def _quantiles(count: int) -> list[float]:
    return [(rank + 0.5) / count for rank in range(count)]
