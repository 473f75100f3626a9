"""The report's tables, which have a column for each arm. Runs come smallest first."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ..results import CLASSICAL, Phase, Results
from . import projection, units
from .breakdown import Breakdown
from .projection import Cost, arms_of

T = TypeVar("T")
Unit = Callable[[float | None], str]
_SECONDS_A_DAY = 86_400


@dataclass(frozen=True)
class Cell:
    text: str
    #: Over the classical arm.
    ratio: str = ""


@dataclass(frozen=True)
class Row:
    label: str
    cells: list[Cell]


@dataclass(frozen=True)
class Table:
    columns: list[str]
    #: Rows under their headings.
    groups: list[tuple[str, list[Row]]]


def per_user(run: Results) -> Table:
    costs = {arm: projection.fit([run], arm) for arm in arms_of(run)}
    steady = [row("Traffic", costs, lambda c: c.daily_wire), row("Disk growth", costs, lambda c: c.daily_disk)]
    onboarding = [row("Traffic", costs, lambda c: c.onboarding_wire), row("Disk", costs, lambda c: c.onboarding_disk)]
    groups = [("Steady state: each active user, each day", steady), ("Onboarding: each active user, once", onboarding)]
    if projection.dormant_users(run):
        groups.append(("Each dormant user, once", [row("Disk", costs, lambda c: c.dormant_disk)]))
    return Table(list(costs), groups)


def projected(runs: Sequence[Results], populations: Sequence[int]) -> Table:
    rates = {arm: projection.fit(runs, arm) for arm in arms_of(runs[-1])}
    groups = []
    for users in populations:
        costs = {arm: rate.for_users(users) for arm, rate in rates.items()}
        rows = [
            row("Traffic a day", costs, lambda c: c.daily_wire),
            row("Disk growth a day", costs, lambda c: c.daily_disk),
            row("Onboarding traffic", costs, lambda c: c.onboarding_wire),
            row("Onboarding disk", costs, lambda c: c.onboarding_disk),
            row("Disk after a year", costs, lambda c: c.disk_after(365)),
            row("Mean claims a second", costs, lambda c: _over(c.daily_claims, _SECONDS_A_DAY), units.number),
        ]
        groups.append((f"Projection: {units.count(users, 'user')}, all active", rows))
    return Table(list(rates), groups)


def parts(breakdowns: Mapping[str, Breakdown], arms: list[str]) -> Table:
    groups = []
    for heading, breakdown in breakdowns.items():
        totals = {arm: sum(sizes[arm] for sizes in breakdown.values()) for arm in arms}
        groups.append((heading, [row(name, sizes, float) for name, sizes in [*breakdown.items(), ("Total", totals)]]))
    return Table(arms, groups)


def service(run: Results) -> Table:
    arms = {name: run.arms[name] for name in arms_of(run)}
    deliveries = [
        row("Decrypted", arms, lambda a: a.decrypted, units.number, compare=False),
        row("Unreadable", arms, lambda a: a.undecryptable, units.number, compare=False),
        row("Failed requests", arms, lambda a: a.failed_requests, units.number, compare=False),
    ]
    groups = [
        ("Both phases", deliveries),
        ("Steady state", _service_rows({name: arm.steady for name, arm in arms.items()})),
        ("Onboarding", _service_rows({name: arm.onboarding for name, arm in arms.items()})),
    ]
    return Table(list(arms), groups)


def across_runs(runs: Sequence[Results]) -> Table:
    arms = arms_of(runs[-1])
    costs = [
        (
            f"{run.provisioned_users:,} users, {run.active_users:,}\xa0active",
            {a: projection.fit([run], a) for a in arms},
        )
        for run in runs
    ]
    groups = [
        ("Traffic for each active user, each day", [row(name, by, lambda c: c.daily_wire) for name, by in costs]),
        ("Disk growth for each active user, each day", [row(name, by, lambda c: c.daily_disk) for name, by in costs]),
    ]
    return Table(arms, groups)


def checked(runs: Sequence[Results]) -> Table | None:
    if not (checks := projection.check(runs)):
        return None
    measures: dict[str, Callable[[Cost], float | None]] = {
        "Traffic a day": lambda c: c.daily_wire,
        "Disk growth a day": lambda c: c.daily_disk,
        "Onboarding traffic": lambda c: c.onboarding_wire,
        "Onboarding disk": lambda c: c.onboarding_disk,
    }
    if projection.dormant_users(runs[-1]):
        measures["Disk of dormant users"] = lambda c: c.dormant_disk
    groups = []
    for heading, measure in measures.items():
        pairs = [(measure(check.predicted), measure(check.measured)) for check in checks.values()]
        rows = [
            Row("Predicted", [Cell(units.size(predicted)) for predicted, _ in pairs]),
            Row("Measured", [Cell(units.size(measured)) for _, measured in pairs]),
            Row("Error", [Cell(units.signed_percent(projection.error(*pair))) for pair in pairs]),
        ]
        groups.append((heading, rows))
    return Table(list(checks), groups)


def _service_rows(phases: Mapping[str, Phase]) -> list[Row]:
    def latency(label: str, percentile: Callable[[Phase], float], needs: int) -> Row:
        # With fewer samples, a percentile is only the slowest of them.
        return row(
            label, phases, lambda p: percentile(p) if p.latency_ms.samples >= needs else None, units.milliseconds
        )

    return [
        latency("Latency, median", lambda p: p.latency_ms.p50, needs=2),
        latency("Latency, 95th percentile", lambda p: p.latency_ms.p95, needs=20),
        latency("Latency, 99th percentile", lambda p: p.latency_ms.p99, needs=100),
        row("Latency samples", phases, lambda p: p.latency_ms.samples, units.number, compare=False),
        row("Synapse CPU seconds", phases, lambda p: p.server_cpu_seconds, units.number),
        row("PostgreSQL CPU seconds", phases, lambda p: p.database_cpu_seconds or None, units.number),
        row("Requests", phases, lambda p: p.requests, units.number),
        row("Keys claimed for each user, each day", phases, lambda p: p.claims_per_user_day, units.number),
        row("Last-resort keys claimed", phases, lambda p: p.last_resort_claims, units.number, compare=False),
        row(
            "Last-resort share of claims",
            phases,
            lambda p: _over(p.last_resort_claims, p.claims),
            units.percent,
            compare=False,
        ),
    ]


def row(
    label: str,
    by_arm: Mapping[str, T],
    measure: Callable[[T], float | None],
    unit: Unit = units.size,
    *,
    compare: bool = True,
) -> Row:
    values = {arm: measure(item) for arm, item in by_arm.items()}
    baseline = values.get(CLASSICAL) if compare else None
    return Row(
        label,
        [Cell(unit(value), "" if arm == CLASSICAL else units.times(value, baseline)) for arm, value in values.items()],
    )


def _over(value: float | None, divisor: int) -> float | None:
    return value / divisor if value is not None and divisor else None
