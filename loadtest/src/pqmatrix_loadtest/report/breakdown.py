"""Splits a phase's bytes by purpose or by table."""

from collections.abc import Mapping

from ..results import Phase, Results
from .projection import arms_of

#: Bytes by part, then by arm. The largest part is first.
Breakdown = dict[str, dict[str, float]]

# Synapse has over a hundred tables, and most barely move.
_TABLES_SHOWN = 10


def wire(run: Results, *, steady: bool) -> Breakdown:
    """For each active user, and in steady state for each day."""
    phases = _phases(run, steady)
    return ranked({arm: _divide(phase.scaled_wire_bytes_by_purpose, by) for arm, (phase, by) in phases.items()})


def disk(run: Results, *, steady: bool) -> Breakdown:
    """Like `wire`, with the small tables summed."""
    phases = _phases(run, steady)
    return largest_tables({arm: _divide(phase.scaled_db_bytes_by_table, by) for arm, (phase, by) in phases.items()})


def largest_tables(by_arm: Mapping[str, Mapping[str, float]]) -> Breakdown:
    tables = ranked(by_arm)
    if len(rest := list(tables)[_TABLES_SHOWN:]) > 1:
        small = [tables.pop(name) for name in rest]
        tables[f"{len(small)} other tables"] = {arm: sum(table[arm] for table in small) for arm in by_arm}
    return tables


def _phases(run: Results, steady: bool) -> dict[str, tuple[Phase, int]]:
    """Each arm's phase, and what to divide its bytes by."""
    arms = {name: run.arms[name] for name in arms_of(run)}
    if steady:
        return {name: (arm.steady, run.active_users * arm.steady.simulated_days) for name, arm in arms.items()}
    return {name: (arm.onboarding, run.active_users) for name, arm in arms.items()}


def _divide(parts: Mapping[str, int], by: int) -> dict[str, float]:
    return {name: size / by for name, size in parts.items() if size and by}


def ranked(by_arm: Mapping[str, Mapping[str, float]]) -> Breakdown:
    parts = {
        name: {arm: sizes.get(name, 0) for arm, sizes in by_arm.items()} for one in by_arm.values() for name in one
    }
    return dict(sorted(parts.items(), key=lambda part: -max(map(abs, part[1].values()))))
