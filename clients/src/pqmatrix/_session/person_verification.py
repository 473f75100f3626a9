"""A verification that began with a request, with a time limit for each step. It can verify a person."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from nio.crypto import OlmDevice

from .._nio.verification import handle, outcome
from .verification import Verification, VerificationError


class PersonVerification(Verification):
    def __init__(self, request: handle.Verification, timeout: float, asker: OlmDevice | None = None) -> None:
        """`asker` is the device that sent the request, unless we did."""
        self._request = request
        self._timeout = timeout
        self._asker = asker

    @property
    def device(self) -> OlmDevice:
        device = self._request.device or self._asker
        assert device
        return device

    @property
    def is_open(self) -> bool:
        return self._request.is_open

    def is_unanswered_by(self, user_id: str) -> bool:
        """Whether it is a request of ours to this user, which none of their devices has answered."""
        return self.is_open and self._request.user_id == user_id and self._request.device_id is None

    async def give_way_to(self, theirs: "PersonVerification") -> None:
        """Withdraw our request, and answer the other side's in its place."""
        ours, self._request, self._asker = self._request, theirs._request, theirs._asker
        await ours.cancel()

    async def emoji(self) -> list[tuple[str, str]]:
        async with self._step():
            while True:
                request = self._request
                try:
                    await request.accept()
                    return await request.emoji()
                except outcome.VerificationError:
                    if request is self._request:  # Otherwise it has given way.
                        raise

    async def confirm(self) -> outcome.VerificationResult:
        async with self._step():
            return await self._request.confirm()

    async def reject(self) -> None:
        await self._request.reject()

    async def cancel(self) -> None:
        await self._request.cancel()

    @asynccontextmanager
    async def _step(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._timeout):
                yield
        except TimeoutError:
            await self.cancel()
            raise VerificationError("The other side did not answer in time") from None
        except outcome.VerificationError as error:
            raise VerificationError(str(error)) from None
