"""How a verification ends."""

from dataclasses import dataclass

from nio.crypto import OlmDevice

# The other side's own reason is never shown, since the server can write it.
_THEIR_REASONS = {
    "m.accepted": "Another device has answered the request",
    "m.timeout": "The other side cancelled the verification, since it took too long",
    "m.mismatched_sas": "The other side cancelled the verification, since the emoji differ",
    "m.key_mismatch": "The other side cancelled the verification, since it holds other keys for this side",
}


@dataclass(frozen=True)
class VerificationResult:
    """What matching emoji have verified."""

    device: OlmDevice
    # Whether the device's owner is verified too. That needs a device which has verified its owner's identity itself.
    includes_person: bool


class VerificationError(Exception):
    """Nothing was verified. The message says why, and holds no text of the other side's."""

    def __init__(self, message: str, code: str = "m.user") -> None:
        super().__init__(message)
        # The specification's code for the cancellation, such as "m.mismatched_sas".
        self.code = code


def cancelled_by_them(code: object) -> VerificationError:
    if isinstance(code, str) and code in _THEIR_REASONS:
        return VerificationError(_THEIR_REASONS[code], code)
    return VerificationError("The other side cancelled the verification")
