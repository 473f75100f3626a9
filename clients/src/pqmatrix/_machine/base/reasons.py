"""Why a device has no key, beyond the public `Obstacle`s."""

from enum import Enum


class NoKey(Enum):
    """The store keeps the names of some, so never rename one."""

    NOTHING_SENT = "this device has shared no key in the room"
    NOT_A_MEMBER = "its user is not among the room's recipients"
    UNKNOWN_DEVICE = "its server does not list it with valid keys"
    BLACKLISTED = "it is blacklisted"
    UNVERIFIED = "it is not verified, and the sender did not ignore that"
    CAME_LATER = "it became a recipient after the last message"
    NOT_TRIED = "its key is still to be sent"
    NO_PREKEY = "the server has no prekey of it"
    BAD_PREKEY = "its prekey fails verification"
    WEAK_PREKEY = "its prekey is of a KEM that is too weak, or that this device lacks"
    UNATTESTED = "it has not signed its prekeys with ML-DSA"
    SERVER_DOWN = "its server could not be reached"
    REQUEST_FAILED = "the request for its prekey failed"
    NO_ANSWER = "the request for its prekey got no answer"
    QUEUED = "the homeserver has not yet taken the messages for it"
