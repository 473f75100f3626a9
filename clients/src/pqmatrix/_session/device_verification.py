"""The verification of one device, through nio's calls. It begins with a bare start, which stock nio answers."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import aiohttp
import nio
from nio.crypto import OlmDevice, Sas, SasState

from .._nio.verification.outcome import VerificationResult
from .verification import TIMEOUT, Verification, VerificationError

# Several events move a verification on, and some reach no callback, so its state is polled.
_POLL_SECONDS = 0.05


class DeviceVerification(Verification):
    def __init__(self, client: nio.AsyncClient, sas: Sas, timeout: float) -> None:
        self._client = client
        self._sas = sas
        self._timeout = timeout

    @classmethod
    async def start(
        cls, client: nio.AsyncClient, device: OlmDevice, *, timeout: float = TIMEOUT
    ) -> "DeviceVerification":
        message = client.create_key_verification(device)
        await _send(client.to_device(message))
        if (sas := client.key_verifications.get(message.content["transaction_id"])) is None:
            raise VerificationError("The other device cancelled the verification")
        return cls(client, sas, timeout)

    @property
    def device(self) -> OlmDevice:
        return self._sas.other_olm_device

    @property
    def is_open(self) -> bool:
        return not (self._sas.canceled or self._sas.verified)

    async def emoji(self) -> list[tuple[str, str]]:
        await self._until(lambda: self._sas.state != SasState.created)
        if self._sas.state == SasState.started:
            await _send(self._client.accept_key_verification(self._sas.transaction_id))
        await self._until(lambda: self._sas.established_sas is not None)
        if "emoji" not in self._sas.short_auth_string:
            return [(str(number), "") for number in self._sas.get_decimals()]
        return self._sas.get_emoji()

    async def confirm(self) -> VerificationResult:
        self._check()
        await _send(self._client.confirm_short_auth_string(self._sas.transaction_id))
        await self._until(lambda: self._sas.verified)
        return VerificationResult(self.device, includes_person=False)

    async def reject(self) -> None:
        await self._end(reject=self._sas.established_sas is not None)

    async def cancel(self) -> None:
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


async def _send(request: Awaitable[nio.ToDeviceResponse | nio.ToDeviceError]) -> None:
    try:
        response = await request
    except (aiohttp.ClientError, TimeoutError):
        raise VerificationError("The server cannot be reached") from None
    except nio.LocalProtocolError as error:
        raise VerificationError(str(error)) from None
    if isinstance(response, nio.ErrorResponse):
        raise VerificationError("The server refused to pass on a step of the verification")
