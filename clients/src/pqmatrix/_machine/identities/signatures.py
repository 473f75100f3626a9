"""Matrix's signed JSON."""

from collections.abc import Sequence
from typing import Any

from canonicaljson import encode_canonical_json

from ..._core import verify_signatures
from ..context import Context


def signed_bytes(content: dict[str, Any]) -> bytes:
    return encode_canonical_json({k: v for k, v in content.items() if k not in ("signatures", "unsigned")})


def sign(context: Context, contents: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    me = context.me
    signatures = context.keyring.sign(context.store.get("account"), [signed_bytes(c) for c in contents])
    return [
        {**content, "signatures": {me.user_id: {f"ed25519:{me.device_id}": signature}}}
        for content, signature in zip(contents, signatures, strict=True)
    ]


def is_signed(content: dict[str, Any], user_id: str, device_id: str, ed25519: str) -> bool:
    try:
        signature = content["signatures"][user_id][f"ed25519:{device_id}"]
        return verify_signatures([(ed25519, signed_bytes(content), signature)])[0]
    except (KeyError, TypeError, ValueError, RecursionError):
        return False
