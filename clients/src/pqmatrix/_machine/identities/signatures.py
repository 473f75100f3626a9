"""Matrix's signed JSON."""

from collections.abc import Sequence
from typing import Any

from canonicaljson import encode_canonical_json

from ..._core import verify_signatures
from ..context import Context

_UNSIGNED = ("", b"", "")


def signed_bytes(content: dict[str, Any]) -> bytes:
    return encode_canonical_json({k: v for k, v in content.items() if k not in ("signatures", "unsigned")})


def sign(context: Context, contents: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    me = context.me
    signatures = context.keyring.sign(context.store.state.account, [signed_bytes(c) for c in contents])
    return [
        {**content, "signatures": {me.user_id: {f"ed25519:{me.device_id}": signature}}}
        for content, signature in zip(contents, signatures, strict=True)
    ]


def is_signed(content: dict[str, Any], user_id: str, device_id: str, ed25519: str) -> bool:
    return are_signed([(content, user_id, device_id, ed25519)])[0]


def are_signed(claims: Sequence[tuple[Any, str, str, str]]) -> list[bool]:
    """For each content, whether this user's device has signed it with this key. A large batch uses every core."""
    triples = []
    for content, user_id, device_id, ed25519 in claims:
        try:
            signature = content["signatures"][user_id][f"ed25519:{device_id}"]
            is_text = isinstance(signature, str) and signature.isascii() and ed25519.isascii()
            triples.append((ed25519, signed_bytes(content), signature) if is_text else _UNSIGNED)
        except (KeyError, TypeError, ValueError, RecursionError):
            triples.append(_UNSIGNED)
    return verify_signatures(triples)
