"""Compares the model with measured runs. It gets only what an admin could give it: counts, and the workload."""

from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ..load.population import community_sizes, room_sizes
from ..load.workload import LoadError, Workload
from ..results import CLASSICAL, Arm, Results
from .census import from_counts
from .model import estimate


class Measured(msgspec.Struct, frozen=True):
    """What a run of `pqmatrix-loadtest run` added, in bytes by arm."""

    name: str
    #: Whether the model's prices were taken from it.
    is_fitted: bool
    workload: dict[str, Any]
    users: int
    devices: int
    #: In its steady state.
    classical_daily_traffic: float
    daily_traffic: dict[str, float]
    #: At its end.
    disk: dict[str, float]


class Check(NamedTuple):
    """The errors are shares of what was added, by arm. The total one is a share of all the arm's traffic."""

    measured: Measured
    traffic_error: dict[str, float]
    total_traffic_error: dict[str, float]
    disk_error: dict[str, float]


def shipped_runs() -> list[Measured]:
    return msgspec.json.decode(Path(__file__).with_name("measured.json").read_bytes(), type=list[Measured])


def measured_in(results: Results, name: str) -> Measured:
    if CLASSICAL not in results.arms or len(results.arms) < 2:
        raise LoadError(f"{name} must have the classical arm and a post-quantum one")

    def traffic(arm: Arm) -> float:
        return arm.steady.wire_bytes_per_user_day * results.active_users

    def disk(arm: Arm) -> float:
        return sum(sum(phase.scaled_db_bytes_by_table.values()) for phase in (arm.onboarding, arm.steady))

    classical, others = results.arms[CLASSICAL], {n: arm for n, arm in results.arms.items() if n != CLASSICAL}
    return Measured(
        name,
        False,
        results.workload,
        results.active_users,
        results.active_devices,
        round(traffic(classical)),
        {n: round(traffic(arm) - traffic(classical)) for n, arm in others.items()},
        {n: round(disk(arm) - disk(classical)) for n, arm in others.items()},
    )


def check(run: Measured) -> Check:
    try:
        workload = msgspec.convert(run.workload, Workload)
        communities = community_sizes(run.users, workload)
        users, first = communities[0], workload.days["onboarding"]
        rooms, last = len(room_sizes(users, users, workload)), first + workload.days["steady"]
        devices = round(run.devices * users / run.users)
        census = from_counts(users, devices, rooms, users * workload.sent_per_user_day, users, workload)
    except (msgspec.ValidationError, ArithmeticError, ValueError) as error:
        raise LoadError(f"{run.name} does not describe a run: {error}") from error
    scale, traffic, total, disk = run.users / users, {}, {}, {}
    for arm, added in estimate(census, workload.kem, range(first, last)).items():
        if run.daily_traffic.get(arm) and run.disk.get(arm):
            miss = scale * added.daily_traffic - run.daily_traffic[arm]
            traffic[arm] = miss / abs(run.daily_traffic[arm])
            total[arm] = miss / (run.classical_daily_traffic + run.daily_traffic[arm])
            disk[arm] = scale * (added.key_disk + last * added.daily_disk) / run.disk[arm] - 1
    return Check(run, traffic, total, disk)
