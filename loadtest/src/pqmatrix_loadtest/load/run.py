"""Runs each arm on a server of its own, and collects the results."""

import os
import platform
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

import msgspec
import psutil  # type: ignore[import-untyped]
from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

from ..postgres import Postgres, find_postgres
from ..results import Host, Results
from .arm import ArmRun, device_owners, server_for
from .disk import database_name
from .workload import Workload

# Without a terminal, progress is a line for each such share of an arm.
_PROGRESS_STEP = 0.25


def run_load(
    workload: Workload, users: int, active: int, arms: Sequence[str], console: Console, *, sqlite: bool
) -> Results:
    started, measured = time.monotonic(), {}
    devices, days = len(device_owners(active, workload)), sum(workload.days.values())
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres(fsync=False)) if not sqlite and find_postgres() else None
        name = "PostgreSQL" if postgres else "SQLite" if sqlite else "SQLite, since PostgreSQL is not installed"
        console.print(
            f"Synapse on {name}: {users:,} users, {active:,} of them active "
            f"on {devices:,} devices for {days} simulated days."
        )
        for arm in arms:
            with _progress(arm, console) as show, server_for(arm, postgres) as server:
                database = database_name(server)
                measured[arm] = ArmRun(server, postgres, workload, active, show).run(arm, users - active)
    return Results(
        host=describe_host(),
        database=database,
        kem=workload.kem,
        workload=msgspec.structs.asdict(workload),
        sampled_share=workload.sampled_share,
        provisioned_users=users,
        provisioned_devices=users - active + devices,
        active_users=active,
        active_devices=devices,
        simulated_days=days,
        wall_seconds=time.monotonic() - started,
        arms=measured,
    )


@contextmanager
def _progress(arm: str, console: Console) -> Iterator[Callable[[str, float], None]]:
    columns = (*Progress.get_default_columns(), TimeElapsedColumn())
    with Progress(*columns, console=console, disable=not console.is_terminal) as progress:
        task = progress.add_task(arm, total=1)

        def show(stage: str, share: float) -> None:
            [bar] = progress.tasks
            is_news = not share or bar.completed % _PROGRESS_STEP + share >= _PROGRESS_STEP
            progress.update(task, description=f"{arm}: {stage}", advance=share)
            if is_news and not console.is_terminal:
                console.print(f"{bar.description}, {bar.completed:.0%}, {bar.elapsed:.0f} s")

        show("starting Synapse", 0)
        yield show


def describe_host() -> Host:
    cpu = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        cpu = next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return Host(
        cpu=cpu,
        cores=os.cpu_count() or 1,
        memory_bytes=psutil.virtual_memory().total,
        system=platform.platform(),
        python=platform.python_version(),
        synapse=version("matrix-synapse"),
    )
