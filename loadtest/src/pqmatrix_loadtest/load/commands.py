"""The `run` and `report` commands."""

import argparse

from rich.console import Console

from ..live.results import LiveResults
from ..report import live_summary, summary, write_live_report, write_report
from ..results import ARMS, Results
from .output import RESULTS, prepare_folder, read_any_results, write_results
from .population import default_active
from .purposes import purposes_table
from .run import run_load
from .workload import LoadError, read_workload


def run(arguments: argparse.Namespace) -> None:
    workload, users, out = read_workload(arguments.workload), arguments.users, arguments.out
    active = arguments.active or default_active(users, workload)
    if active > users:
        raise LoadError(f"--active {active} is more than --users {users}")
    if out:
        prepare_folder(out)
    console = Console(highlight=False, markup=False, soft_wrap=True)
    arms = [arm for arm in ARMS if arm in arguments.arms]
    results = run_load(workload, users, active, arms, console, sqlite=arguments.sqlite)
    console.print(purposes_table(results))
    print(summary([results]))
    if out:
        write_results(results, out)
        write_report([results], out / "report.html")
        console.print(f"Wrote {out / RESULTS} and {out / 'report.html'}.")
    if failed := [name for name, arm in results.arms.items() if arm.undecryptable or arm.failed_requests]:
        raise LoadError(f"Messages were undecryptable or requests failed in {', '.join(failed)}")


def report(arguments: argparse.Namespace) -> None:
    found = [read_any_results(path) for path in arguments.runs]
    runs = [run for run in found if isinstance(run, Results)]
    match found:
        case [LiveResults() as live]:
            write_live_report(live, arguments.out)
            print(live_summary(live))
        case _ if runs == found:
            write_report(runs, arguments.out)
            print(summary(runs))
        case _:
            raise LoadError("The results of `live` make a report of their own; name no other run beside them")
    print(f"Wrote {arguments.out}.")
