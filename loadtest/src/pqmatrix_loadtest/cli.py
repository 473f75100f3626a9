"""The `pqmatrix-loadtest` command."""

import argparse
import asyncio
import signal
import sys

from .bench.command import add_arguments, run_bench
from .bench.measure import BenchError
from .demo import DemoError, run_demo
from .processes import ServerError
from .run import run_load


def _positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number


def main() -> None:
    parser = argparse.ArgumentParser(description="Try pqmatrix on a throwaway Synapse that listens on loopback.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="three clients talk; shows labels, what the server stored, and the bytes")
    run = commands.add_parser("run", help="a locust run whose users do the real cryptography")
    run.add_argument("--users", type=_positive, default=20, help="default: %(default)s")
    run.add_argument("--messages", type=_positive, default=20, help="for each user; default: %(default)s")
    add_arguments(
        commands.add_parser("bench", help="times and sizes beside their classical baselines; needs no server")
    )
    arguments = parser.parse_args()
    # Unwind, so that the servers stop and their folders go.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        if arguments.command == "demo":
            asyncio.run(run_demo())
        elif arguments.command == "bench":
            run_bench(arguments)
        else:
            sys.exit(run_load(arguments.users, arguments.messages))
    except (BenchError, DemoError, ServerError) as error:
        sys.exit(f"pqmatrix-loadtest: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
