"""What a person's master key says in their devices' listings: their ML-DSA key, and the devices that are revoked.

It stands among a device's `signatures`, which is the one place that can change without voiding a cross-signature.
It is small, since everyone downloads it. The certificate is fetched only by those who need it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from unpaddedbase64 import encode_base64

from ..._core import CrossSigningKey, verify_signatures
from ..base import limits, wire

_VERSION = b"\1"
_NO_KEY = bytes(32)
_HEAD, _SIGNATURE = 41, 64
_LONGEST = 2 * (_HEAD + 32 * limits.LISTED_REVOCATIONS + _SIGNATURE)


class Announcement(NamedTuple):
    date: int
    # The hash of the ML-DSA key that has certified the device. Empty if none has.
    ml_dsa: bytes
    # Ed25519 keys, and hashes of device ids.
    revoked: Sequence[str]

    def sign(self, user_id: str, master: CrossSigningKey) -> str:
        revoked = b"".join(map(wire.from_base64, self.revoked[: limits.LISTED_REVOCATIONS]))
        body = _VERSION + self.date.to_bytes(8) + (self.ml_dsa or _NO_KEY) + revoked
        return encode_base64(body + wire.from_base64(master.sign(_signed_bytes(user_id, body))))

    @classmethod
    def verify(cls, text: object, user_id: str, master: str) -> "Announcement | None":
        try:
            data = wire.from_base64(text) if isinstance(text, str) and len(text) <= _LONGEST else b""
        except wire.BadInput:
            return None
        body, signature = data[:-_SIGNATURE], encode_base64(data[-_SIGNATURE:])
        if len(body) < _HEAD or (len(body) - _HEAD) % 32 or not body.startswith(_VERSION):
            return None
        if not verify_signatures([(master, _signed_bytes(user_id, body), signature)])[0]:
            return None
        revoked = [encode_base64(body[start : start + 32]) for start in range(_HEAD, len(body), 32)]
        return cls(int.from_bytes(body[1:9]), b"" if body[9:_HEAD] == _NO_KEY else body[9:_HEAD], revoked)


def _signed_bytes(user_id: str, body: bytes) -> bytes:
    return wire.label("announcement") + wire.var(user_id) + body
