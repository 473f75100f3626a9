"""The `pqmatrix-loadtest` command."""

import signal
import sys
from argparse import Namespace

from .arguments import make_parser
from .errors import CommandError
from .load.files import DEFAULT_WORKLOAD, LIVE_LOCUSTFILE, LOCUSTFILE


def main() -> None:
    arguments = make_parser().parse_args()
    # Unwind, so that the servers stop and their folders go. Synapse itself outlives a hang-up.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        _dispatch(arguments)
    except (CommandError, OSError) as error:
        sys.exit(f"pqmatrix-loadtest: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _dispatch(arguments: Namespace) -> None:
    """Imports take seconds, so each command pays only for its own."""
    match arguments.command:
        case "server":
            from .server import serve

            serve(arguments.port, arguments.data, arguments.users)
        case "demo":
            import asyncio

            from .demo import run_demo

            asyncio.run(run_demo())
        case "bench":
            from .bench.command import run_bench

            run_bench(arguments)
        case "run":
            from .load.commands import run

            run(arguments)
        case "live":
            # Locust must patch the standard library before anything else uses it.
            import locust  # noqa: F401

            from .live.command import live

            live(arguments)
        case "plan":
            from .planner.command import plan

            plan(arguments)
        case "report":
            from .load.commands import report

            report(arguments)
        case "workload":
            print(DEFAULT_WORKLOAD.read_text(), end="")
        case "locustfile":
            print(LIVE_LOCUSTFILE if arguments.live else LOCUSTFILE)
