"""Gives pqmatrix to a Python process that a bot under `pqmatrix run` has started.

`pqmatrix run` puts this folder on PYTHONPATH, so Python imports this file as it starts. It may be any Python,
with or without pqmatrix. Nothing is installed until the process imports nio or pqmatrix, so other programs
start as fast as before.
"""

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

# pqmatrix imports nio, and installing in the middle of that would find pqmatrix half imported. So it counts too.
_TRIGGERS = ("nio", "pqmatrix")


class _Finder:
    """Finds the triggers as Python would, and wraps their loader."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> "ModuleSpec | None":
        if name in _TRIGGERS:
            for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
                spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec is not None:
                    spec.loader = spec.loader and _Loader(spec.loader)  # type: ignore[assignment]
                    return spec
        return None


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        is_first = _FINDER in sys.meta_path
        if is_first:
            sys.meta_path.remove(_FINDER)
        self._loader.exec_module(module)
        if is_first:
            _install()


def _install() -> None:
    if find_spec("pqmatrix"):
        import_module("pqmatrix._cli.children").adopt()
    else:
        print(f"pqmatrix: {sys.executable} lacks pqmatrix, so its nio is not post-quantum", file=sys.stderr)


def _step_aside() -> None:
    """Leaves the import path, and runs the `sitecustomize` that this one hides, if there is one."""
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    this = sys.modules.pop(__name__)
    try:
        if find_spec(__name__):
            import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, this)


_FINDER = _Finder()
sys.meta_path.insert(0, _FINDER)
_step_aside()
