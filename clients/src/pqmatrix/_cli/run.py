"""Runs a nio bot as Python would, but post-quantum."""

import importlib.util
import os
import runpy
import sys
from pathlib import Path

from .. import Settings
from .._session.errors import Cause, Failure
from .children import install_for_all


def prepare_target(target: list[str], *, is_module: bool) -> None:
    """Checks that it exists, and puts on the import path what Python would."""
    if not target:
        raise Failure("Name what to run: `pqmatrix run bot.py` or `pqmatrix run -m bot`", Cause.USAGE)
    name = target[0]
    if is_module:
        sys.path.insert(0, os.getcwd())
        # Only the top package, since finding a submodule runs its parents.
        package = name.partition(".")[0]
        if not (package and importlib.util.find_spec(package)):
            raise Failure(f"No module {name} here; install it in the same environment as pqmatrix", Cause.USAGE)
    elif Path(name).exists():
        sys.path.insert(0, str(Path(name).resolve().parent))
    else:
        raise Failure(f"No file {name}; for a module, use -m", Cause.USAGE)


def run_bot(target: list[str], settings: Settings, *, is_module: bool) -> None:
    install_for_all(settings)
    sys.argv = target
    if is_module:
        runpy.run_module(target[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(target[0], run_name="__main__")
