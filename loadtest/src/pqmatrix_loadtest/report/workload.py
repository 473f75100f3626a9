"""Tells the workload's settings that come from a study from those that are assumptions."""

from collections.abc import Sequence

from ..results import Results

STUDY = "Rosenfeld et al., 2018"
#: An operator who changes one of these makes it an assumption.
_STUDIED = {
    "sent_per_user_day": 38,
    "received_per_user_day": 107,
    "words_per_message": 6,
    "one_to_one_room_share": 0.715,
    "max_rooms_per_user": 100,
}
#: These say how to measure, and claim nothing about users.
_METHOD = {"kem", "seed", "warm_up_days", "steady_weeks", "ticks_per_day", "sampled_share", "timed_share"}


def source(name: str, value: object) -> str:
    if name in _METHOD:
        return "method"
    return STUDY if name in _STUDIED and _STUDIED[name] == value else "assumption"


def differing_settings(runs: Sequence[Results]) -> list[str]:
    names = dict.fromkeys(name for run in runs for name in run.workload)
    return [name for name in names if any(run.workload.get(name) != runs[0].workload.get(name) for run in runs)]
