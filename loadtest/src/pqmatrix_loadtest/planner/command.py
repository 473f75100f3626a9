"""The `plan` command."""

import argparse
from typing import Any

import msgspec

from ..database import ReadOnlyDatabase
from ..errors import CommandError
from ..load.output import read_results
from ..load.workload import Workload, read_workload
from ..report import units
from ..report.tables import Cell, Row, Table
from ..report.text import grid, wrap
from ..results import PQ_MODULE, PQ_STOCK
from .census import Census, from_counts
from .checks import Check, check, measured_in, shipped_runs
from .model import Added, estimate
from .survey import survey

_COUNTS = ("users", "devices", "rooms", "messages", "largest_room")
_ARMS = [PQ_STOCK, PQ_MODULE]


def plan(arguments: argparse.Namespace) -> None:
    workload = read_workload(arguments.workload)
    checks = [check(run) for run in shipped_runs()]
    checks += [check(measured_in(read_results(path), str(path))) for path in arguments.against]
    census, source = _from_database(arguments, workload) if arguments.database else _from_counts(arguments, workload)
    added = estimate(census, workload.kem)
    if arguments.json:
        print(msgspec.json.format(msgspec.json.encode(_as_json(census, added, checks))).decode())
        return
    rooms = round(sum(kind.rooms for kind in census.rooms))
    scope = (
        f"An estimate for {units.count(census.users, 'active user')} on {units.count(census.devices, 'device')}, who "
        f"send {units.number(census.messages)} encrypted messages a day in {units.count(rooms, 'room')}. {source}"
    )
    notes = [
        f"{PQ_STOCK} is without the module, and {PQ_MODULE} with it. Every device is taken to use pqmatrix, with "
        f"{workload.kem}. Traffic is both ways with HTTP headers. Disk is live rows, without free space or the vault.",
        "A negative error means that the model promised too low a cost. Where almost nothing is added, any miss is a "
        "large share of that.",
    ]
    print("\n\n".join([wrap([scope]), grid(_costs(added, census.users)), grid(_errors(checks)), wrap(notes)]))


def _from_database(arguments: argparse.Namespace, workload: Workload) -> tuple[Census, str]:
    if given := [name for name in _COUNTS if getattr(arguments, name) is not None]:
        raise CommandError(f"--{given[0].replace('_', '-')} cannot go with --database, which counts for itself")
    census, days = survey(ReadOnlyDatabase(arguments.database), workload)
    return census, f"The counts are from the database's last {units.count(round(days), 'day')}."


def _from_counts(arguments: argparse.Namespace, workload: Workload) -> tuple[Census, str]:
    if (users := arguments.users) is None:
        raise CommandError("Give --users, with any other counts that you know, or else --database")
    # A mean room of the workload has about four people.
    assumed = {
        "devices": round(users * workload.devices_per_user),
        "rooms": max(1, round(users * workload.rooms_per_user / 4)),
        "messages": users * workload.sent_per_user_day,
    }
    missing = [name for name in assumed if getattr(arguments, name) is None]
    devices, rooms, messages = (assumed[name] if name in missing else getattr(arguments, name) for name in assumed)
    if devices < users:
        raise CommandError(f"--devices {devices} is fewer than --users {users}; count only the users who have a device")
    if (arguments.largest_room or 0) > users:
        raise CommandError(f"--largest-room {arguments.largest_room} is more than --users {users}")
    census = from_counts(users, int(devices), int(rooms), messages, arguments.largest_room, workload)
    largest = round(max(kind.people for kind in census.rooms))
    guessed = f" The counts of {', '.join(missing)} are the workload's assumptions." if missing else ""
    return census, f"The largest has {largest:,} people.{guessed}"


def _costs(added: dict[str, Added], users: int) -> Table:
    def row(label: str, sizes: list[float]) -> Row:
        return Row(label, [Cell(units.size(size)) for size in sizes])

    arms = [added[arm] for arm in _ARMS]
    causes = [row(cause, [a.daily_traffic_by_cause[cause] for a in arms]) for cause in arms[0].daily_traffic_by_cause]
    traffic = [
        row("In all", [a.daily_traffic for a in arms]),
        row("For each user", [a.daily_traffic / users for a in arms]),
    ]
    disk = [
        row("Published keys, at first", [a.first_key_disk for a in arms]),
        row("Published keys, later", [a.key_disk for a in arms]),
        row("Growth a day", [a.daily_disk for a in arms]),
        row("After a year", [a.key_disk + 365 * a.daily_disk for a in arms]),
    ]
    return Table(_ARMS, [("Added traffic a day", traffic), ("Its causes", causes), ("Added disk", disk)])


def _errors(checks: list[Check]) -> Table:
    def rows(field: str) -> list[Row]:
        return [
            Row(
                one.measured.name + (" (fitted)" if one.measured.is_fitted else ""),
                [Cell(units.signed_percent(getattr(one, field).get(arm))) for arm in _ARMS],
            )
            for one in checks
        ]

    groups = [
        ("The model's error on measured runs: of the added traffic", rows("traffic_error")),
        ("The same, of all traffic", rows("total_traffic_error")),
        ("Of the added disk", rows("disk_error")),
    ]
    return Table(_ARMS, groups)


def _as_json(census: Census, added: dict[str, Added], checks: list[Check]) -> dict[str, Any]:
    return {
        "users": census.users,
        "devices": census.devices,
        "rooms": round(sum(kind.rooms for kind in census.rooms)),
        "messages_per_day": census.messages,
        "arms": {
            arm: {
                "added_wire_bytes_per_day": round(cost.daily_traffic),
                "added_wire_bytes_per_day_by_cause": {k: round(v) for k, v in cost.daily_traffic_by_cause.items()},
                "added_db_bytes_per_day": round(cost.daily_disk),
                "added_db_bytes_for_keys": round(cost.first_key_disk),
                "added_db_bytes_for_keys_later": round(cost.key_disk),
            }
            for arm, cost in added.items()
        },
        "checks": [one._asdict() for one in checks],
    }
