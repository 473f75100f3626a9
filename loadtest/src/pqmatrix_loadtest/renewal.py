"""How often a Megolm session or an epoch is replaced, when messages and leaves come at random. Rates are for a day."""

import math

from pqmatrix._machine import limits

_LIFETIME = limits.ROTATION_PERIOD / limits.DAY


def lifetime(longest: float, leaves: float) -> float:
    """The mean days until a leave, or else `longest`."""
    return -math.expm1(-leaves * longest) / leaves if leaves else longest


def new_session_share(messages: float, leaves: float) -> float:
    """Of one device's messages in one room, those that start a session."""
    return 1 / (1 + messages * lifetime(min(_LIFETIME, (limits.ROTATION_MESSAGES - 1) / messages), leaves))


def new_epoch_share(messages: float, leaves: float) -> float:
    """Of all the messages in one room, those that start an epoch."""
    return 1 / (1 + messages * lifetime(limits.EPOCH_LIFETIME / limits.DAY, leaves))
