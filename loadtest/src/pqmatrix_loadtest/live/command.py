"""The `live` command."""

import argparse
import os
import time
from collections.abc import Sequence
from contextlib import ExitStack

import msgspec

from ..load.output import prepare_folder, write_results
from ..load.run import describe_host
from ..load.workload import LoadError, Workload, read_workload
from ..report import live_summary, write_live_report
from ..results import ARMS
from .arm import make_rooms, play_arm
from .conductor import Conductor
from .generators import Generators
from .progress import ProgressLines
from .results import LiveResults
from .scenario import Scenario
from .site import Site
from .society import Society, counts_for
from .staging import Staging
from .throwaway import Throwaway


def live(arguments: argparse.Namespace) -> None:
    _check(arguments)
    workload, out = read_workload(arguments.workload), arguments.out
    if out:
        prepare_folder(out)
    results = _run(arguments, workload)
    if out:
        write_results(results, out)
        write_live_report(results, out / "report.html")
    print(f"\n{live_summary(results)}")
    if out:
        print(f"Wrote {out / 'results.json'} and {out / 'report.html'}.")
    if failed := [name for name, arm in results.arms.items() if arm.undecryptable or arm.failed_requests]:
        raise LoadError(f"Messages were undecryptable or requests failed in {', '.join(failed)}")


def _check(arguments: argparse.Namespace) -> None:
    def given(*names: str) -> list[str]:
        return [f"--{name}" for name in names if getattr(arguments, name.replace("-", "_"))]

    if arguments.host and not arguments.accounts:
        raise LoadError("--host needs --accounts, the test accounts on that server")
    if arguments.host and (wrong := given("federate", "synapse-workers")):
        raise LoadError(f"{wrong[0]} is for a throwaway server, and cannot go with --host")
    if not arguments.host and (wrong := given("accounts", "metrics", "database")):
        raise LoadError(f"{wrong[0]} is for a server of your own; name that with --host")
    if (arguments.largest_room or 0) > arguments.devices:
        raise LoadError(f"--largest-room {arguments.largest_room} is more than --devices {arguments.devices}")


def _run(arguments: argparse.Namespace, workload: Workload) -> LiveResults:
    started, progress = time.monotonic(), ProgressLines()
    arms: Sequence[str] = [arm for arm in ARMS if arm in (arguments.arms or ARMS)]
    staging = None
    if arguments.host:
        named = arguments.arms and arms
        staging = Staging(
            arguments.host, arguments.accounts, arguments.devices, named, arguments.metrics, arguments.database
        )
        arms = staging.arms
    counts = staging.counts if staging else counts_for(arguments.devices, workload)
    society = Society(counts, arguments.devices, arguments.largest_room, workload)
    scenario = Scenario(society, workload, arguments.seconds, arguments.pace)
    progress.say(
        f"{len(counts):,} users on {len(society.first_devices):,} devices, in {len(society.rooms):,} rooms. "
        f"They talk for {arguments.seconds:g} s, at {scenario.pace:g} times the workload's daily mean."
    )
    # Synapse and PostgreSQL need a core each.
    count = arguments.workers or (1 if arguments.bind else max(1, min((os.cpu_count() or 1) - 2, len(counts) // 500)))
    measured = {}
    with ExitStack() as stack:
        generators = stack.enter_context(Generators(count, arguments.bind, progress.say))
        site: Staging | Throwaway = staging or stack.enter_context(
            Throwaway(society.owners, federates=arguments.federate, workers=arguments.synapse_workers)
        )
        conductor = Conductor(generators, site, workload, progress.show)
        for arm in arms:
            _begin(arm, conductor, site, scenario, progress, federates=arguments.federate)
            measured[arm] = play_arm(arm, conductor, scenario, site, arguments.bursts, ramps=not arguments.no_ramp)
            conductor.close()
    host = describe_host()
    return LiveResults(
        host=msgspec.structs.replace(host, synapse="") if staging else host,
        server=arguments.host,
        database=site.database,
        servers=1 + arguments.federate,
        synapse_workers=None if staging else arguments.synapse_workers,
        generators=count,
        kem=workload.kem,
        workload=msgspec.structs.asdict(workload),
        users=len(counts),
        devices=len(society.first_devices),
        rooms=len(society.rooms),
        pace=scenario.pace,
        wall_seconds=time.monotonic() - started,
        arms=measured,
    )


def _begin(
    arm: str, conductor: Conductor, site: Site, scenario: Scenario, progress: ProgressLines, *, federates: bool
) -> None:
    """Leaves the arm's devices in their rooms, on the arm's server."""
    progress.arm = "all arms" if site.shares_rooms else arm
    if not (site.shares_rooms and conductor.rooms):
        conductor.open(arm)
        make_rooms(conductor, scenario, federates=federates)
    progress.arm = arm
    site.begin(arm)
    conductor.open(arm)
