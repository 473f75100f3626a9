"""The `pqmatrix-loadtest` command."""

import argparse
import asyncio
import signal
import sys

from .bench.command import add_arguments, run_bench
from .bench.measure import BenchError
from .demo import DemoError, run_demo
from .load import commands as load
from .load.arm import LOCUSTFILE
from .load.workload import DEFAULT_FILE, LoadError
from .processes import ServerError


def main() -> None:
    parser = argparse.ArgumentParser(description="Try pqmatrix on a throwaway Synapse that listens on loopback.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="three clients talk; shows labels, what the server stored, and the bytes")
    load.add_run_arguments(commands.add_parser("run", help="what users cost a server, classical and post-quantum"))
    load.add_report_arguments(commands.add_parser("report", help="one report from several runs, with projections"))
    commands.add_parser("workload", help="print the default workload file")
    commands.add_parser("locustfile", help="print the path of the file for `locust -f`")
    add_arguments(commands.add_parser("bench", help="times and sizes beside their classical baselines"))
    arguments = parser.parse_args()
    # Unwind, so that the servers stop and their folders go.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        if arguments.command == "demo":
            asyncio.run(run_demo())
        elif arguments.command == "bench":
            run_bench(arguments)
        elif arguments.command == "run":
            load.run(arguments)
        elif arguments.command == "report":
            load.report(arguments)
        elif arguments.command == "workload":
            print(DEFAULT_FILE.read_text(), end="")
        else:
            print(LOCUSTFILE)
    except (BenchError, DemoError, LoadError, OSError, ServerError) as error:
        sys.exit(f"pqmatrix-loadtest: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
