"""Installs pqmatrix in a bot's process, and hands it on to the Python processes that the bot starts.

A forked child inherits it. A new interpreter learns of it in two ways:
- through the environment, by way of `startup/sitecustomize.py`;
- through the data that multiprocessing sends a child before it imports the bot, which also reaches a child
  that ignores PYTHONPATH, as all do if `pqmatrix run` itself was started with -E or -I.
"""

import dataclasses
import json
import multiprocessing.spawn
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import Settings, install

_SETTINGS_VARIABLE = "PQMATRIX_RUN_SETTINGS"
_STARTUP_FOLDER = str(Path(__file__).with_name("startup"))
_stock_preparation_data = multiprocessing.spawn.get_preparation_data


def install_for_all(settings: Settings) -> None:
    install(settings)
    os.environ[_SETTINGS_VARIABLE] = json.dumps(dataclasses.asdict(settings))
    others = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry != _STARTUP_FOLDER]
    os.environ["PYTHONPATH"] = os.pathsep.join([_STARTUP_FOLDER, *others]) if any(others) else _STARTUP_FOLDER

    def preparation_data(name: str) -> dict[str, Any]:
        return {**_stock_preparation_data(name), "pqmatrix": _InstallWhenUnpickled(settings)}

    multiprocessing.spawn.get_preparation_data = preparation_data


def adopt() -> None:
    """In a child: take on the settings of the bot's first process."""
    if inherited := os.environ.get(_SETTINGS_VARIABLE):
        install_for_all(Settings(**json.loads(inherited)))


@dataclasses.dataclass(frozen=True)
class _InstallWhenUnpickled:
    settings: Settings

    def __reduce__(self) -> tuple[Callable[[Settings], None], tuple[Settings]]:
        return install_for_all, (self.settings,)
