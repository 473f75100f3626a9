"""Reads the devices that a load test may use, and splits them into communities."""

from pathlib import Path

import msgspec

from ..homeserver import Account
from ..limits import ACCOUNTS_BYTES, check_json, read_file
from .population import community_sizes
from .workload import LoadError, Workload


def read_people(path: Path) -> list[list[Account]]:
    """Each user's devices."""
    try:
        accounts = msgspec.json.decode(check_json(path, read_file(path, ACCOUNTS_BYTES)), type=list[Account])
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise LoadError(f"{path} must be a JSON list of [user id, device id, access token]: {error}") from error
    people: dict[str, list[Account]] = {}
    for account in accounts:
        people.setdefault(account.user_id, []).append(account)
    if len({account[:2] for account in accounts}) < len(accounts):
        raise LoadError(f"{path} lists a device twice")
    if len(people) < 2:
        raise LoadError(f"{path} must list at least two users")
    return list(people.values())


def read_communities(path: Path, workload: Workload) -> list[list[Account]]:
    remaining = iter(people := read_people(path))
    return [[a for _ in range(size) for a in next(remaining)] for size in community_sizes(len(people), workload)]
