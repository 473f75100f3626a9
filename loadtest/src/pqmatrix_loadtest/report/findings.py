"""What the runs show, in sentences that the page and the terminal share. Runs come smallest first."""

from collections.abc import Sequence

from ..results import CLASSICAL, PQ_MODULE, Results
from . import projection, units
from .workload import differing_settings

#: The widest spread between runs that still counts as flat, and the largest error that passes the check.
TOLERANCE = 0.10

_DAILY = {"daily_wire": "traffic", "daily_disk": "disk growth"}


def scope(run: Results) -> str:
    return (
        f"{units.count(run.provisioned_users, 'provisioned user')}, {run.active_users:,} of them active for "
        f"{units.count(run.simulated_days, 'simulated day')}, on {run.database} with {run.kem}"
    )


def headline(run: Results) -> str:
    arm = _main_arm(run)
    cost = projection.fit([run], arm)
    sentence = (
        f"With {arm}, an active user costs {units.size(cost.daily_wire)} of traffic and "
        f"{units.size(cost.daily_disk)} of disk a day in steady state."
    )
    classical = projection.fit([run], CLASSICAL)
    wire, disk = units.times(cost.daily_wire, classical.daily_wire), units.times(cost.daily_disk, classical.daily_disk)
    if arm != CLASSICAL and wire and disk:
        sentence += f" That is {wire} the traffic and {disk} the disk growth of classical encryption."
    return sentence


def at_scale(runs: Sequence[Results]) -> str:
    arm, users = _main_arm(runs[-1]), projection.PROJECTED_USERS[-1]
    cost = projection.fit(runs, arm).for_users(users)
    return (
        f"{users:,} active users with {arm} would cost {units.size(cost.daily_wire)} of traffic a day, and "
        f"{units.size(cost.disk_after(365))} of disk after a year."
    )


def failures(runs: Sequence[Results]) -> list[str]:
    """Of every run, so that a clean large run cannot hide a broken small one."""
    found = []
    for run in runs:
        for name, arm in run.arms.items():
            where = f"{name}, {units.count(run.provisioned_users, 'user')}"
            if arm.undecryptable:
                total = arm.decrypted + arm.undecryptable
                found.append(f"UNREADABLE MESSAGES: {arm.undecryptable:,} of {total:,} deliveries ({where}).")
            elif not arm.decrypted:
                found.append(f"NOTHING WAS DECRYPTED ({where}).")
            if arm.failed_requests:
                found.append(f"FAILED REQUESTS: {arm.failed_requests:,} ({where}).")
    return found


def all_read(runs: Sequence[Results]) -> str:
    decrypted = sum(arm.decrypted for run in runs for arm in run.arms.values())
    return f"No unreadable message in {decrypted:,} deliveries, and no failed request."


def mismatch(runs: Sequence[Results]) -> str:
    """Empty if the runs differ only in size."""
    differing = differing_settings(runs)
    if len({run.database for run in runs}) > 1:
        differing.insert(0, "database")
    if not differing:
        return ""
    return f"The runs differ in more than size ({', '.join(differing)}), and the projection and its check mix them."


def shortfall(run: Results) -> str:
    """Empty unless the rooms were too small to deliver what the workload asks for."""
    asked = run.workload.get("received_per_user_day", 0)
    received = min(arm.steady.received_per_user_day for arm in run.arms.values())
    if received >= asked * (1 - TOLERANCE):
        return ""
    return (
        f"A user received {units.number(received)} messages a day where the workload asks for {units.number(asked)}, "
        "so these figures understate its traffic."
    )


def flatness(runs: Sequence[Results]) -> str:
    """Empty if there is nothing to compare."""
    spreads = [
        (spread, arm, name)
        for arm in projection.arms_of(runs[-1])
        for field, name in _DAILY.items()
        if (spread := projection.spread(getattr(projection.fit([run], arm), field) for run in runs)) is not None
    ]
    if not spreads or not projection.smaller_runs(runs):
        return ""
    spread, arm, name = max(spreads)
    return (
        f"The daily cost of a user {'stays' if spread <= TOLERANCE else 'does not stay'} flat, to within "
        f"{TOLERANCE:.0%}, from {runs[0].provisioned_users:,} to {runs[-1].provisioned_users:,} provisioned users: "
        f"the widest gap between runs is {spread:.1%} ({name}, {arm})."
    )


def model_check(runs: Sequence[Results]) -> str:
    errors = [
        (abs(error), error, arm, name)
        for arm, check in projection.check(runs).items()
        for field, name in _DAILY.items()
        if (error := projection.error(getattr(check.predicted, field), getattr(check.measured, field))) is not None
    ]
    if not errors:
        return "The model is unchecked: that takes runs of at least two sizes."
    worst, error, arm, name = max(errors)
    sentence = (
        f"Predicting the largest run from the smaller ones, the model's worst error in a daily cost is "
        f"{units.signed_percent(error)} ({name}, {arm})."
    )
    if worst > TOLERANCE:
        sentence += " Take the projection as a rough guide only."
    if runs[-1].active_users <= max(run.active_users for run in projection.smaller_runs(runs)):
        sentence += " The largest run adds only dormant users, so this says nothing about more active ones."
    return sentence


def _main_arm(run: Results) -> str:
    return PQ_MODULE if PQ_MODULE in run.arms else projection.arms_of(run)[-1]
