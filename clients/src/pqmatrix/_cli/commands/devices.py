"""`devices` and `fingerprint`."""

from nio.crypto import OlmDevice

from ... import AsyncClient, UserIdentity
from ..._nio.health import known_identities, query_devices
from ..._session.errors import Cause, Failure, ok
from ..._session.labels import trust_of
from ..._session.people import is_post_quantum, own_fingerprint, state_of
from .. import names
from ..connection import joined, synced
from ..invocation import Invocation
from ..output import table


async def fingerprint(call: Invocation) -> None:
    if call.arguments.person:
        await _person_fingerprint(call)
        return
    async with joined(call) as client:
        digits = client.pq_fingerprint()
        call.out.result({"user_id": client.user_id, "device_id": client.device_id, "fingerprint": digits}, digits)


async def _person_fingerprint(call: Invocation) -> None:
    async with synced(call) as client:
        digits = await own_fingerprint(client)
    if digits is None:
        raise Failure(
            "This device has not verified your identity, so it could only repeat the server's word; "
            "run `pqmatrix setup` first",
            Cause.REFUSED,
        )
    call.out.result({"user_id": client.user_id, "fingerprint": digits}, digits)


async def devices(call: Invocation) -> None:
    async with synced(call) as client:
        rows = [_describe(client, device) for device in await other_devices(client, call.arguments.user)]
        people = {person.user_id: person for person in known_identities(client, (row["user_id"] for row in rows))}
    lines = [
        *table(("TRUST", "KEYS", "USER", "DEVICE", "NAME"), *(list(row.values()) for row in rows)),
        "",
        *table(("PERSON", "IDENTITY"), *((user_id, state_of(person)) for user_id, person in people.items())),
    ]
    call.out.result(
        [{**row, "identity": describe_identity(people[row["user_id"]])} for row in rows],
        *(lines if rows else ["You have no other device, and share no encrypted room with anyone."]),
    )


def describe_identity(identity: UserIdentity) -> dict[str, object]:
    return {"state": identity.state.value, "fingerprint": identity.fingerprint, "post_quantum": identity.post_quantum}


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
    return {
        "trust": trust_of(device),
        "keys": "post-quantum" if is_post_quantum(client, device) else "classical",
        "user_id": device.user_id,
        "device_id": device.id,
        "name": device.display_name or "",
    }
