"""`pqmatrix-loadtest bench`."""

import argparse
import json
import math
import os
import platform
from collections.abc import Callable, Iterable
from dataclasses import asdict, fields, replace
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rich.console import Console

from .measure import BenchError
from .options import QUICK, Options
from .report import Table, Target
from .targets import summarize

# Each is a module here with `run(options) -> Iterable[Table]`. It is imported only if it is run.
SUITES = ("kems", "scenarios", "rooms", "vault", "share", "decrypt", "startup", "claims", "latency", "handshake")
_PACKAGES = ("pqmatrix", "vodozemac", "cryptography", "matrix-nio", "matrix-synapse")


def _at_least(minimum: int, kind: Callable[[str], float] = int) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not minimum <= (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}")
        return value

    return number


def _program(text: str) -> Path:
    if not (os.path.isfile(text) and os.access(text, os.X_OK)):
        raise argparse.ArgumentTypeError(f"{text} is not a program; build it with cargo in loadtest/openmls")
    return Path(text).absolute()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=SUITES, help="default: all")
    parser.add_argument("--json", type=Path, default=Path("bench.json"), metavar="FILE", help="default: %(default)s")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that everything runs")
    parser.add_argument("--openmls", type=_program, metavar="PROGRAM", help="the build of loadtest/openmls")

    def size(name: str, meaning: str, **details: Any) -> None:
        default = getattr(Options, name.replace("-", "_"))
        parser.add_argument(f"--{name}", metavar="N", help=f"{meaning}; default: {default}", **details)

    size("seconds", "how long each small operation is repeated", type=_at_least(0, float))
    size("rounds", "runs of each scenario and room operation", type=_at_least(1))
    size("prekeys", "prekeys to publish", type=_at_least(1))
    size("contacts", "devices to contact", type=_at_least(1))
    size("messages", "messages in the conversation", type=_at_least(1))
    size("room-sizes", "devices in each room", type=_at_least(3), nargs="+")
    size("vault-bytes", "bytes to decrypt from the vault", type=_at_least(1))
    size("share-devices", "devices that get a room key", type=_at_least(1))
    size("events", "room events to decrypt in each round", type=_at_least(1))
    size("room-keys", "room keys in the larger store; the smaller has a tenth", type=_at_least(10))
    size("claim-devices", "devices whose keys are claimed, and so the size of a bulk claim", type=_at_least(1))
    size("samples", "messages whose latency is measured in each room", type=_at_least(1))
    size("handshakes", "handshakes of each kind", type=_at_least(1))


def run_bench(arguments: argparse.Namespace) -> None:
    given = {field.name: value for field in fields(Options) if (value := getattr(arguments, field.name)) is not None}
    options = replace(QUICK if arguments.quick else Options(), **given)
    results: dict[str, Any] = {"version": 1, "host": _host(), "options": asdict(options), "tables": {}}
    # Written first and after each table, so that a bad path fails at once and an interrupted run keeps its results.
    _write(arguments.json, results)
    console = Console(highlight=False, markup=False)
    if not console.is_terminal:
        console.width = 220
    console.print("Baselines have no ratio. (2x) is twice the baseline above; ~ is computed from measured rows.\n")

    def publish(table: Table) -> None:
        console.print(table, *table.notes, "", sep="\n")
        results["tables"][table.name] = table.as_json()
        _write(arguments.json, results)

    targets: list[Target] = []
    for suite in dict.fromkeys(arguments.suites):
        run: Callable[[Options], Iterable[Table]] = import_module(f".{suite}", __package__).run
        for table in run(options):
            publish(table)
            targets += table.targets
    if targets:
        publish(summarize(targets))
    console.print(f"Wrote {arguments.json}")


def _host() -> dict[str, object]:
    return {
        "platform": platform.platform(),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        **{package: version(package) for package in _PACKAGES},
    }


def _write(path: Path, results: dict[str, Any]) -> None:
    try:
        path.write_text(json.dumps(results, indent=1, default=str) + "\n")
    except OSError as error:
        raise BenchError(f"cannot write {path}: {error.strerror}") from error
