"""Readers who are entitled to a key of ours, and have not been sent it yet."""

from collections.abc import Iterable

from .._types import Blocker, Obstacle

# A user whose devices are unknown is owed the key too: it goes out once their server lists them.
_OWED = (Obstacle.KEY_OWED, Obstacle.NO_DEVICE_LIST)
_MOST_NAMED = 5


def owed(blockers: Iterable[Blocker]) -> list[Blocker]:
    return [blocker for blocker in blockers if blocker.obstacle in _OWED]


def name_readers(readers: Iterable[Blocker]) -> str:
    """For one line: the first few devices, and how many more there are."""
    names = sorted({f"{reader.user_id} {reader.device_id}".rstrip() for reader in readers})
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
