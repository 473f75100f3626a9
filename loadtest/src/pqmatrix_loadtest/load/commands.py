"""The `run` and `report` commands."""

import argparse
from pathlib import Path

import msgspec
from rich.console import Console

from ..limits import RESULTS_BYTES, check_json, read_file
from ..report import summary, write_report
from ..results import ARMS, VERSION, Results
from .output import RESULTS, prepare_folder, write_results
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
    runs = [_read_results(path / RESULTS if path.is_dir() else path) for path in arguments.runs]
    write_report(runs, arguments.out)
    print(summary(runs))
    print(f"Wrote {arguments.out}.")


def _read_results(path: Path) -> Results:
    try:
        results = msgspec.json.decode(check_json(path, read_file(path, RESULTS_BYTES)), type=Results)
    except (ValueError, msgspec.DecodeError) as error:
        raise LoadError(f"{path} does not hold a run's results: {error}") from error
    if results.version != VERSION:
        raise LoadError(f"{path} is of version {results.version}, and this release reads version {VERSION}")
    if not results.arms.keys() & ARMS:
        raise LoadError(f"{path} holds none of the arms {', '.join(ARMS)}")
    return results
