"""Reads a workload file."""

from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, get_args

import msgspec
import yaml
from msgspec import Meta

from pqmatrix._types import MlKem

from ..errors import CommandError
from ..limits import WORKLOAD_BYTES, read_file
from .files import DEFAULT_WORKLOAD

Share = Annotated[float, Meta(ge=0, le=1)]
_NOT_FLAT = "expected YAML lines of the form `name: value`, with nothing nested"


class LoadError(CommandError):
    """The load test cannot go on."""


class Workload(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A load test's workload. `pqmatrix-loadtest workload` prints the defaults and their meanings."""

    sent_per_user_day: Annotated[float, Meta(ge=1, le=10_000)]
    received_per_user_day: Annotated[float, Meta(ge=1, le=1_000_000)]
    words_per_message: Annotated[int, Meta(ge=1, le=2000)]
    one_to_one_room_share: Share
    max_rooms_per_user: Annotated[int, Meta(ge=1, le=10_000)]
    community_size: Annotated[int, Meta(ge=2, le=10_000)]
    rooms_per_user: Annotated[float, Meta(ge=1, le=10_000)]
    group_size_exponent: Annotated[float, Meta(ge=0.1, le=10)]
    room_activity_spread: Annotated[float, Meta(ge=0, le=5)]
    devices_per_user: Annotated[float, Meta(ge=1, le=20)]
    silent_device_share: Share
    offline_share: Annotated[float, Meta(ge=0, le=0.9)]
    offline_spell_days: Annotated[float, Meta(gt=0, le=365)]
    joins_and_leaves_per_user_week: Annotated[float, Meta(ge=0, le=100)]
    kem: MlKem
    seed: Annotated[int, Meta(ge=0)]
    warm_up_days: Annotated[int, Meta(ge=1, le=365)]
    steady_weeks: Annotated[int, Meta(ge=1, le=52)]
    ticks_per_day: Annotated[int, Meta(ge=1, le=1440)]
    sampled_share: Annotated[float, Meta(gt=0, le=1)]
    timed_share: Share

    def __post_init__(self) -> None:
        if self.received_per_user_day < self.sent_per_user_day:
            raise ValueError("received_per_user_day must be at least sent_per_user_day: every message has a reader")
        if self.rooms_per_user > self.max_rooms_per_user:
            raise ValueError("rooms_per_user must be at most max_rooms_per_user")

    @property
    def days(self) -> dict[str, int]:
        """By phase, in order."""
        return {"onboarding": self.warm_up_days, "steady": 7 * self.steady_weeks}


def read_workload(path: Path | None = None) -> Workload:
    try:
        settings = _settings(DEFAULT_WORKLOAD) | (_settings(path) if path else {})
        settings["kem"] = settings["kem"].upper()
        if settings["kem"] not in get_args(MlKem):
            raise ValueError(f"kem must be one of {', '.join(get_args(MlKem))}")
        return msgspec.convert(settings, Workload, strict=False)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise LoadError(f"{path}: line {line}: expected `name: value`, with a plain space; {error.problem}") from error
    except yaml.reader.ReaderError as error:
        raise LoadError(f"{path}: not a text file: {error.reason}") from error
    except RecursionError:
        raise LoadError(f"{path}: {_NOT_FLAT}") from None
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise LoadError(f"{path}: {error}") from error


def _settings(path: Path) -> dict[str, str]:
    """Values stay text, since YAML would read 010 as 8, and 1:30 as 90."""
    root = yaml.compose(read_file(path, WORKLOAD_BYTES), yaml.BaseLoader)
    if root and not isinstance(root, yaml.MappingNode):
        raise ValueError(_NOT_FLAT)
    settings: dict[str, str] = {}
    for key, value in root.value if root else ():
        line = f"line {key.start_mark.line + 1}"
        # A list of aliases can stand for gigabytes, so it must never be turned into text.
        if not isinstance(key, yaml.ScalarNode):
            raise ValueError(f"{line}: {_NOT_FLAT}")
        name = " ".join(key.value[:100].lower().split())
        if name not in Workload.__struct_fields__:
            hints = [f"; did you mean {hint}?" for hint in get_close_matches(name, Workload.__struct_fields__, 1)]
            raise ValueError(f"{line}: unknown setting {name}{''.join(hints)}")
        if name in settings:
            raise ValueError(f"{line}: {name} is set twice")
        if not isinstance(value, yaml.ScalarNode) or not value.value:
            raise ValueError(f"{line}: {name} takes one value")
        settings[name] = value.value.strip()
    return settings
