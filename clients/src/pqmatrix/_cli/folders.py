"""Where the command keeps its files."""

import os
from pathlib import Path

import platformdirs


def config_file() -> Path:
    return (_home() or platformdirs.user_config_path("pqmatrix", appauthor=False)) / "config.toml"


def profiles_folder() -> Path:
    return (_home() or platformdirs.user_data_path("pqmatrix", appauthor=False)) / "profiles"


def _home() -> Path | None:
    return Path(home).expanduser().absolute() if (home := os.environ.get("PQMATRIX_HOME")) else None
