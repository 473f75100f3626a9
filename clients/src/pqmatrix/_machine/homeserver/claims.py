"""Matrix's own /keys/claim, which also carries our algorithms."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from unpaddedbase64 import decode_base64

from ..base.flows import Flow, call, client_path
from ..identities.devices import Device


class _Claimed(Struct):
    one_time_keys: dict[str, dict[str, dict[str, Any]]]


def claim_stock(addresses: Sequence[tuple[str, str]], algorithm: str) -> Flow[list[Any]]:
    """The unchecked key of each device, or None."""
    wanted: dict[str, dict[str, str]] = {}
    for user_id, device_id in addresses:
        wanted.setdefault(user_id, {})[device_id] = algorithm
    if not wanted:
        return []
    answer = yield from call(
        "POST", client_path("keys", "claim"), {"one_time_keys": wanted, "timeout": 10_000}, _Claimed
    )
    return [next(iter(answer.one_time_keys.get(user, {}).get(device, {}).values()), None) for user, device in addresses]


def claim_binary(devices: Sequence[Device], algorithm: str) -> Flow[list[bytes | None]]:
    keys = yield from claim_stock([(d.user_id, d.device_id) for d in devices], algorithm)
    return [_from_base64(key) for key in keys]


def _from_base64(value: Any) -> bytes | None:
    try:
        return decode_base64(value) if isinstance(value, str) else None
    except ValueError:
        return None
