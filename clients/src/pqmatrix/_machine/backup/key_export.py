"""An entry of a key export, in the specification's format with three fields of ours."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
from unpaddedbase64 import encode_base64

from ..base import wire

T = TypeVar("T")
_MARKER = "org.pqmatrix.post_quantum"
_SIGNER = "org.pqmatrix.signer"
_SHARED = "org.pqmatrix.shared"


@dataclass(frozen=True)
class ExportedKey:
    room_id: str
    # An export names the session's device, but no user.
    origin: wire.Origin
    session_key: str = field(repr=False)
    post_quantum_only: bool
    signer: wire.Signer | None
    shared: wire.Shared | None = None

    def to_json(self, session_id: str) -> dict[str, Any]:
        return {
            "algorithm": wire.MEGOLM,
            "room_id": self.room_id,
            "session_id": session_id,
            "sender_key": self.origin.curve25519,
            "sender_claimed_keys": {"ed25519": self.origin.ed25519},
            "forwarding_curve25519_key_chain": [],
            "session_key": self.session_key,
            **({_MARKER: True} if self.post_quantum_only else {}),
            **({_SIGNER: encode_base64(wire.encode(self.signer))} if self.signer else {}),
            **({_SHARED: encode_base64(wire.encode(self.shared))} if self.shared else {}),
        }

    @classmethod
    def from_json(cls, entry: Any) -> "ExportedKey":
        match entry:
            case {"algorithm": wire.MEGOLM, "room_id": room_id, "sender_key": curve25519, "session_key": str(key)}:
                claimed = entry.get("sender_claimed_keys")
                ed25519 = claimed.get("ed25519", "") if isinstance(claimed, dict) else ""
                room_id, origin = wire.parse(
                    [room_id, [wire.NO_USER, curve25519, ed25519]], tuple[wire.Name, wire.Origin]
                )
                signer, shared = _decode(entry.get(_SIGNER), wire.Signer), _decode(entry.get(_SHARED), wire.Shared)
                return cls(room_id, origin, key, _MARKER in entry, signer, shared)
        raise wire.BadInput("not a Megolm key")


def _decode(field: object, shape: type[T]) -> T | None:
    return msgspec.msgpack.decode(wire.from_base64(field), type=shape) if isinstance(field, str) else None
