"""`verify`."""

from contextlib import suppress

from nio.crypto import OlmDevice

from ... import AsyncClient
from ..._session.errors import Cause, Failure
from ..._session.sync import SyncLoop
from ..._session.tasks import first_to_end
from ..._session.verification import Requests, Verification, VerificationError
from ..connection import connected
from ..invocation import Invocation
from ..output import note
from ..prompts import confirm
from .devices import other_devices


async def verify(call: Invocation) -> None:
    arguments = call.arguments
    if (arguments.fingerprint or arguments.block) and not arguments.user:
        raise Failure("Name the user first, as in `pqmatrix verify bob --fingerprint ...`", Cause.USAGE)
    async with connected(call) as client:
        requests = Requests(client, timeout=arguments.timeout)
        syncs = SyncLoop(client)
        await syncs.catch_up()
        devices = await _candidates(client, arguments.user, arguments.device) if arguments.user else []
        if arguments.block:
            client.blacklist_device(device := _only(devices))
        elif arguments.fingerprint:
            device = _by_fingerprint(client, devices, " ".join(arguments.fingerprint))
        else:
            device = await first_to_end(_by_emoji(client, requests, devices, arguments.timeout), syncs.follow(_give_up))
    trust = "blocked" if arguments.block else "verified"
    call.out.result(
        {"user_id": device.user_id, "device_id": device.id, "trust": trust},
        f"Device {device.id} of {device.user_id} is {trust}.",
    )


async def _candidates(client: AsyncClient, user: str, device_id: str | None) -> list[OlmDevice]:
    devices = await other_devices(client, user)
    if chosen := [device for device in devices if device_id in (None, device.id)]:
        return chosen
    raise Failure(f"{devices[0].user_id} has no device {device_id}, only {_ids(devices)}", Cause.USAGE)


def _only(devices: list[OlmDevice]) -> OlmDevice:
    if len(devices) > 1:
        raise Failure(f"{devices[0].user_id} has several devices; name one of {_ids(devices)}", Cause.USAGE)
    return devices[0]


def _ids(devices: list[OlmDevice]) -> str:
    return ", ".join(device.id for device in devices)


def _by_fingerprint(client: AsyncClient, devices: list[OlmDevice], fingerprint: str) -> OlmDevice:
    causes = []
    for device in devices:
        try:
            client.verify_pq_fingerprint(device, fingerprint)
            return device
        except ValueError as error:
            causes.append(str(error))
    raise Failure(". ".join(dict.fromkeys(causes)), Cause.REFUSED)


async def _by_emoji(client: AsyncClient, requests: Requests, devices: list[OlmDevice], timeout: int) -> OlmDevice:
    verification = await _begin(client, requests, devices, timeout)
    device = verification.device
    try:
        emoji = await verification.emoji()
        note(f"Compare these with device {device.id} of {device.user_id}, in person or on a call:")
        note("  ".join(f"{symbol} {name}".strip() for symbol, name in emoji))
        if not confirm("Are they the same, in the same order?"):
            await verification.reject()
            raise Failure("The emoji were not confirmed, so the device is not verified", Cause.REFUSED)
        await verification.confirm()
    finally:
        await verification.cancel()
    return device


async def _begin(client: AsyncClient, requests: Requests, devices: list[OlmDevice], timeout: int) -> Verification:
    if not devices:
        note(f"Waiting for the other side to run: pqmatrix verify {client.user_id} {client.device_id}")
        return await requests.next(timeout=timeout)
    # If each side names the other, the second one answers the first.
    with suppress(VerificationError):
        while True:
            if (waiting := await requests.next(timeout=0.01)).device in devices:
                return waiting
    verification = await Verification.start(client, _only(devices), timeout=timeout)
    note("Waiting for the other side to accept in their client, or to run: pqmatrix verify")
    return verification


def _give_up(failure: Failure | None) -> None:
    """Two people are waiting, so an outage ends the verification."""
    if failure:
        raise failure
