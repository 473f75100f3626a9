"""What a live run shows, in sentences that the page and the terminal share."""

from ..live.results import LiveArm, LiveResults, Stage
from ..results import CLASSICAL
from . import units

_LIMITS = {
    "server": "the server",
    "generator": "the load generator, so add locust workers to go further",
    "machine": "the machine, whose cores the server and the generator share",
}


def scope(run: LiveResults) -> str:
    server = run.server or ("two federating Synapses" if run.servers > 1 else "one Synapse")
    workers = f" with {units.count(run.synapse_workers, 'worker')}" if run.synapse_workers else ""
    return (
        f"{run.users:,} users on {run.devices:,} devices, in {units.count(run.rooms, 'room')}, talking at "
        f"{units.number(run.pace)} times the workload's daily mean, on {server}{workers}"
    )


def server_cpu(stage: Stage) -> float | None:
    """Synapse's and PostgreSQL's, as a share of one core. The arms' stages can differ in length."""
    if stage.server_cpu_seconds is None or not stage.seconds:
        return None
    return (stage.server_cpu_seconds + (stage.database_cpu_seconds or 0)) / stage.seconds


def headlines(run: LiveResults) -> list[str]:
    classical, lines = run.arms.get(CLASSICAL), []
    for name, arm in run.arms.items():
        if name != CLASSICAL or len(run.arms) == 1:
            base, steady = classical.steady if classical and name != CLASSICAL else None, arm.steady
            line = f"With {name}, 95% of deliveries were read within {units.milliseconds(steady.latency_ms.p95)}"
            if base and (ratio := units.times(steady.latency_ms.p95, base.latency_ms.p95)):
                line += f", which is {ratio} the classical time"
            if base and (ratio := units.times(server_cpu(steady), server_cpu(base))):
                line += f", for {ratio} the server's CPU"
            lines.append(f"{line}.")
    return lines


def rate(stage: Stage) -> float:
    """Messages a second."""
    return stage.messages / stage.planned_seconds if stage.planned_seconds else 0


def limit(name: str, arm: LiveArm) -> str:
    if arm.steady.limit != "none":
        return f"In {name}, the steady state itself was at the limit of {_LIMITS[arm.steady.limit]}."
    last = (arm.steady, *arm.ramp)[-1]
    if last.limit == "none":
        return f"In {name}, neither the server nor the generator was the limit, with messages at {_speed(last)}."
    carried = _speed(last, last.planned_seconds / last.seconds)
    return (
        f"In {name}, {units.number(rate(last))} messages a second were offered, and {carried} got through. "
        f"The limit was {_LIMITS[last.limit]}."
    )


def failures(run: LiveResults) -> list[str]:
    found = []
    for name, arm in run.arms.items():
        if arm.undecryptable:
            total = arm.decrypted + arm.undecryptable
            found.append(f"UNREADABLE MESSAGES: {arm.undecryptable:,} of {total:,} deliveries ({name}).")
        elif not arm.decrypted:
            found.append(f"NOTHING WAS DECRYPTED ({name}).")
        if arm.failed_requests:
            found.append(f"FAILED REQUESTS: {arm.failed_requests:,} ({name}).")
    return found


def all_read(run: LiveResults) -> str:
    return f"All {sum(arm.decrypted for arm in run.arms.values()):,} deliveries were decrypted, and no request failed."


def _speed(stage: Stage, share: float = 1) -> str:
    daily = units.number(share * stage.sent_per_user_day)
    return f"{units.number(share * rate(stage))} a second ({daily} a user a day)"
