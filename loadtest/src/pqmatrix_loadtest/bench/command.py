"""`pqmatrix-loadtest bench`."""

import argparse
import json
import os
import platform
from collections.abc import Callable, Iterable
from dataclasses import asdict, fields, replace
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rich.console import Console

from .measure import BenchError, Unavailable
from .options import QUICK, SUITES, Options
from .report import Table, Target
from .targets import summarize

_PACKAGES = ("pqmatrix", "vodozemac", "cryptography", "matrix-nio", "matrix-synapse")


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
    for suite in dict.fromkeys(arguments.suites or SUITES):
        run: Callable[[Options], Iterable[Table]] = import_module(f".{suite}", __package__).run
        try:
            for table in run(options):
                publish(table)
                targets += table.targets
        except Unavailable as cause:
            if arguments.suites:
                raise BenchError(f"the {suite} suite cannot run: {cause}") from cause
            publish(Table(suite, suite, [], [f"The {suite} suite was not run: {cause}"]))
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
