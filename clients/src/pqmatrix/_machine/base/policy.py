"""The policy field of `m.room.encryption`."""

from typing import Any, NamedTuple

from ..._types import ML_KEMS, MODES, SUITES, strength
from .wire import POLICY_FIELD

PREFERRED, REQUIRED, AUTHENTICATED = range(3)


class Floor(NamedTuple):
    """The least that a channel or a prekey must offer."""

    strength: int = 0
    authenticated: bool = False


class Policy(NamedTuple):
    mode: int = PREFERRED
    min_strength: int = 0
    # What this release does not understand. Sending stops while it stands, since it may be stricter.
    unknown: str | None = None


class PolicyError(Exception):
    """The room's policy, or the client's floor, forbids the action."""


def read_policy(content: dict[str, Any]) -> Policy:
    if POLICY_FIELD not in content:
        return Policy()
    policy = content[POLICY_FIELD]
    if isinstance(policy, dict) and policy.get("version", 1) == 1:
        mode, min_kem = policy.get("mode"), policy.get("min_kem")
        if mode in MODES and min_kem in (None, *ML_KEMS):
            return Policy(MODES.index(mode), strength(SUITES[min_kem]) if min_kem else 0)
    return Policy(REQUIRED, unknown=ascii(policy)[:200])


def write_policy(mode: str, min_strength: int) -> dict[str, Any]:
    kems = [name for name in ML_KEMS if strength(SUITES[name]) == min_strength]
    return {"version": 1, "mode": mode, **({"min_kem": kems[0]} if kems else {})}
