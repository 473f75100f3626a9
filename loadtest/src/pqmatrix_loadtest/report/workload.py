"""Tells the workload's settings that come from a study from those that are assumptions."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..results import Results

STUDY = "Rosenfeld et al., 2018"
#: An operator who changes one of these makes it an assumption.
_STUDIED: dict[str, float] = {}


def settings(run: Results) -> dict[str, Any]:
    """Nested settings get dotted names."""
    return dict(_flatten(run.workload, ""))


def source(name: str, value: object) -> str:
    return STUDY if name in _STUDIED and _STUDIED[name] == value else "assumption"


def differing_settings(runs: Sequence[Results]) -> list[str]:
    each = [settings(run) for run in runs]
    names = dict.fromkeys(name for one in each for name in one)
    return [name for name in names if any(one.get(name) != each[0].get(name) for one in each)]


def _flatten(section: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
