"""The cost model: each user costs the same, however many there are.

    wire a day = active * daily_wire
    disk       = active * (onboarding_disk + days * daily_disk) + dormant * dormant_disk

Each rate is a total over the runs divided by their users or user-days, so a larger run weighs more.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..results import ARMS, Results

PROJECTED_USERS = (100_000, 1_000_000)


@dataclass(frozen=True, kw_only=True)
class Cost:
    """Bytes and claims, for one user or for many. `None` where no run measured it."""

    onboarding_wire: float | None
    onboarding_disk: float | None
    daily_wire: float | None
    daily_disk: float | None
    daily_claims: float | None
    dormant_disk: float | None

    def for_users(self, active: int, dormant: int = 0) -> "Cost":
        return Cost(
            onboarding_wire=_scale(self.onboarding_wire, active),
            onboarding_disk=_scale(self.onboarding_disk, active),
            daily_wire=_scale(self.daily_wire, active),
            daily_disk=_scale(self.daily_disk, active),
            daily_claims=_scale(self.daily_claims, active),
            dormant_disk=_scale(self.dormant_disk, dormant) if dormant else 0,
        )

    def disk_after(self, days: int) -> float | None:
        if self.onboarding_disk is None or self.daily_disk is None or self.dormant_disk is None:
            return None
        return self.onboarding_disk + days * self.daily_disk + self.dormant_disk


@dataclass(frozen=True)
class Check:
    """The totals of the largest run, as the smaller runs predict them and as it measured them."""

    predicted: Cost
    measured: Cost


def by_size(runs: Iterable[Results]) -> list[Results]:
    """Smallest first."""
    ordered = sorted(runs, key=_size)
    if not ordered or not all(arms_of(run) for run in ordered):
        raise ValueError("a report needs at least one run, and an arm in every run")
    return ordered


def arms_of(run: Results) -> list[str]:
    return [arm for arm in ARMS if arm in run.arms]


def dormant_users(run: Results) -> int:
    return run.provisioned_users - run.active_users


def fit(runs: Iterable[Results], arm: str) -> Cost:
    """What one user costs, from those of the runs that have this arm."""
    measured = [(run, run.arms[arm]) for run in runs if arm in run.arms]
    onboarding = [(run.active_users, result.onboarding) for run, result in measured]
    steady = [(run.active_users * result.steady.simulated_days, result.steady) for run, result in measured]
    return Cost(
        onboarding_wire=_rate((sum(phase.scaled_wire_bytes_by_purpose.values()), users) for users, phase in onboarding),
        onboarding_disk=_rate((sum(phase.scaled_db_bytes_by_table.values()), users) for users, phase in onboarding),
        daily_wire=_rate((phase.wire_bytes_per_user_day * days, days) for days, phase in steady),
        daily_disk=_rate((phase.db_bytes_per_user_day * days, days) for days, phase in steady),
        daily_claims=_rate((phase.claims_per_user_day * days, days) for days, phase in steady),
        dormant_disk=_rate((result.dormant_db_bytes, dormant_users(run)) for run, result in measured),
    )


def smaller_runs(runs: Sequence[Results]) -> list[Results]:
    """A repeat of the largest run is left out, since it would only predict itself."""
    largest = max(map(_size, runs))
    return [run for run in runs if _size(run) < largest]


def check(runs: Sequence[Results]) -> dict[str, Check]:
    """For each arm that the largest run shares with a smaller one. Empty if the model cannot be checked."""
    largest, smaller = by_size(runs)[-1], smaller_runs(runs)
    users = largest.active_users, dormant_users(largest)
    return {
        arm: Check(fit(smaller, arm).for_users(*users), fit([largest], arm).for_users(*users))
        for arm in arms_of(largest)
        if any(arm in run.arms for run in smaller)
    }


def error(predicted: float | None, measured: float | None) -> float | None:
    """As a share of what was measured. Negative if the model promised too little."""
    if predicted is None or not measured:
        return None
    return (predicted - measured) / abs(measured)


def spread(values: Iterable[float | None]) -> float | None:
    """How far the highest value lies above the lowest, as a share of the lowest."""
    known = [value for value in values if value is not None]
    return max(known) / min(known) - 1 if len(known) > 1 and min(known) > 0 else None


def _size(run: Results) -> tuple[int, int]:
    return run.provisioned_users, run.active_users


def _scale(rate: float | None, users: int) -> float | None:
    return None if rate is None else rate * users


def _rate(shares: Iterable[tuple[float, int]]) -> float | None:
    counted = [(total, weight) for total, weight in shares if weight > 0]
    return sum(total for total, _ in counted) / sum(weight for _, weight in counted) if counted else None
