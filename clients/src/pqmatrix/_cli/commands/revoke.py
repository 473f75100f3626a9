"""`revoke`."""

from ..._session.errors import Cause, Failure, ok
from ..account_keys import read_password, read_recovery_key
from ..connection import synced
from ..invocation import Invocation
from ..output import note
from .devices import other_devices


async def revoke(call: Invocation) -> None:
    name = call.arguments.device
    async with synced(call) as client:
        # A device that has been logged out can still be revoked, since a dishonest server could list it again.
        await client.user_identity(client.user_id)
        if (device := client.device_store[client.user_id].get(name)) is None:
            known = ", ".join(device.id for device in await other_devices(client, client.user_id))
            raise Failure(f"You have no other device {name!r}. The others are {known}", Cause.USAGE)
        await client.revoke_device(device, read_recovery_key(call))
        result = {"device_id": device.id, "revoked": True, "logged_out": device.deleted}
        try:
            if call.arguments.log_out and not device.deleted:
                identifier = {"type": "m.id.user", "user": client.user_id}
                auth = {"type": "m.login.password", "identifier": identifier}
                answer = await client.delete_devices(
                    [device.id], auth | {"password": read_password(call, client.user_id)}
                )
                if ok(answer, "log the device out").transport_response.status != 200:
                    raise Failure("The server did not take the password, so the device is still logged in", Cause.LOGIN)
                result["logged_out"] = True
        finally:
            call.out.result(result, f"Device {device.id} is revoked. pqmatrix clients give it no more keys.")
    if not result["logged_out"]:
        note(
            "It is still logged in, and other clients still trust it. Add --log-out, or end its session in your account"
        )
