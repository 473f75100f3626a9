"""Emoji verification as a few steps to await. Another task must keep the client syncing meanwhile.

verification = await Verification.start(client, device)  # or: await Requests(client).next()
emoji = await verification.emoji()
await (verification.confirm() if they_match else verification.reject())
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import aiohttp
import nio
from nio.crypto import OlmDevice, Sas, SasState

from .errors import Cause, Failure

# How long the other person gets for each step.
TIMEOUT = 300.0
# Several events move a verification on, and some reach no callback, so its state is polled.
_POLL_SECONDS = 0.05


class VerificationError(Failure):
    """The device was not verified. The message says why, and holds no text of the other side's."""

    def __init__(self, message: str) -> None:
        super().__init__(message, Cause.REFUSED)


class Verification:
    def __init__(self, client: nio.AsyncClient, sas: Sas, timeout: float) -> None:
        self._client = client
        self._sas = sas
        self._timeout = timeout
        self.device: OlmDevice = sas.other_olm_device

    @classmethod
    async def start(cls, client: nio.AsyncClient, device: OlmDevice, *, timeout: float = TIMEOUT) -> "Verification":
        message = client.create_key_verification(device)
        await _send(client.to_device(message))
        if (sas := client.key_verifications.get(message.content["transaction_id"])) is None:
            raise VerificationError("The other device cancelled the verification")
        return cls(client, sas, timeout)

    @property
    def is_open(self) -> bool:
        return not (self._sas.canceled or self._sas.verified)

    async def emoji(self) -> list[tuple[str, str]]:
        """Accept, if the other side began. Returns seven emoji, each with its name.

        Stock nio has no sound emoji, so with such a peer they are three numbers, without names.
        """
        await self._until(lambda: self._sas.state != SasState.created)
        if self._sas.state == SasState.started:
            await _send(self._client.accept_key_verification(self._sas.transaction_id))
        await self._until(lambda: self._sas.established_sas is not None)
        if "emoji" not in self._sas.short_auth_string:
            return [(str(number), "") for number in self._sas.get_decimals()]
        return self._sas.get_emoji()

    async def confirm(self) -> None:
        """Say that the emoji match. Returns once the other side has too, and the device is verified."""
        self._check()
        await _send(self._client.confirm_short_auth_string(self._sas.transaction_id))
        await self._until(lambda: self._sas.verified)

    async def reject(self) -> None:
        """Say that the emoji differ."""
        await self._end(reject=self._sas.established_sas is not None)

    async def cancel(self) -> None:
        """Does nothing once the verification is over."""
        await self._end(reject=False)

    async def _end(self, *, reject: bool) -> None:
        if self.is_open:
            # It has ended here even if the other side never hears of it.
            with suppress(VerificationError):
                await _send(self._client.cancel_key_verification(self._sas.transaction_id, reject=reject))

    async def _until(self, condition: Callable[[], bool]) -> None:
        try:
            async with asyncio.timeout(self._timeout):
                while True:
                    is_met = condition()
                    # A sync only queues our answers, and the next one may be half a minute away.
                    for message in list(self._client.outgoing_to_device_messages):
                        await _send(self._client.to_device(message))
                    self._check()
                    if is_met:
                        return
                    await asyncio.sleep(_POLL_SECONDS)
        except TimeoutError:
            await self.cancel()
            raise VerificationError("The other device did not answer in time") from None

    def _check(self) -> None:
        if not self._sas.canceled:
            return
        if self._sas.transaction_id not in self._client.key_verifications:
            raise VerificationError("The other device cancelled the verification")
        raise VerificationError(f"The verification ended: {self._sas.cancel_reason.lower()}")


class Requests:
    """Verifications that other devices begin. Make it before the sync that may bring one."""

    def __init__(self, client: nio.AsyncClient, *, timeout: float = TIMEOUT) -> None:
        self._client = client
        self._timeout = timeout
        self._started: asyncio.Queue[str] = asyncio.Queue()
        client.add_to_device_callback(self._note, nio.KeyVerificationStart)

    async def next(self, *, timeout: float | None = None) -> Verification:
        """Nothing is accepted until `emoji` is called."""
        try:
            async with asyncio.timeout(timeout):
                while True:
                    sas = self._client.key_verifications.get(await self._started.get())
                    if sas and sas.state == SasState.started:
                        return Verification(self._client, sas, self._timeout)
        except TimeoutError:
            raise VerificationError("No device asked to verify in time") from None

    def _note(self, event: nio.ToDeviceEvent) -> None:
        if isinstance(event, nio.KeyVerificationStart):
            self._started.put_nowait(event.transaction_id)


async def _send(request: Awaitable[nio.ToDeviceResponse | nio.ToDeviceError]) -> None:
    try:
        response = await request
    except (aiohttp.ClientError, TimeoutError):
        raise VerificationError("The server cannot be reached") from None
    except nio.LocalProtocolError as error:
        raise VerificationError(str(error)) from None
    if isinstance(response, nio.ErrorResponse):
        raise VerificationError("The server refused to pass on a step of the verification")
