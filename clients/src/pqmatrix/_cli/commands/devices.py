"""`devices` and `fingerprint`."""

from nio.crypto import OlmDevice

from ... import AsyncClient
from ..._nio.health import query_devices
from ..._session.errors import Cause, Failure, ok
from ..._session.labels import trust_of
from .. import names
from ..connection import opened, synced
from ..invocation import Invocation
from ..output import table


async def fingerprint(call: Invocation) -> None:
    with call.profile.locked():
        async with opened(call) as client:
            digits = client.pq_fingerprint()
            call.out.result({"user_id": client.user_id, "device_id": client.device_id, "fingerprint": digits}, digits)


async def devices(call: Invocation) -> None:
    async with synced(call) as client:
        rows = [_describe(client, device) for device in await other_devices(client, call.arguments.user)]
    lines = table(("TRUST", "KEYS", "USER", "DEVICE", "NAME"), *(list(row.values()) for row in rows))
    call.out.result(rows, *(lines if rows else ["You have no other device, and share no encrypted room with anyone."]))


async def other_devices(client: AsyncClient, user: str | None) -> list[OlmDevice]:
    """Of one user, who must have some, or of everyone."""
    ok(await query_devices(client), "look up devices")
    user_id = user and names.user_id(client, user)
    found = [
        device
        for device in client.device_store
        if not device.deleted
        and user_id in (None, device.user_id)
        and (device.user_id, device.id) != (client.user_id, client.device_id)
    ]
    if user_id == client.user_id and not found:
        raise Failure(f"{user_id} has no other device; log in on one first", Cause.USAGE)
    if user_id and not found:
        raise Failure(f"No other device of {user_id} is known; you must share an encrypted room first", Cause.USAGE)
    return sorted(found, key=lambda device: (device.user_id, device.id))


def _describe(client: AsyncClient, device: OlmDevice) -> dict[str, str]:
    try:
        client.pq_fingerprint(device)
        keys = "post-quantum"
    except ValueError:
        keys = "classical"
    return {
        "trust": trust_of(device),
        "keys": keys,
        "user_id": device.user_id,
        "device_id": device.id,
        "name": device.display_name or "",
    }
