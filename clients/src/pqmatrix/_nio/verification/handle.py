"""The application's side of a verification."""

from contextlib import suppress

from nio.crypto import OlmDevice

from ..._machine import RequestFailed
from .context import Context
from .exchange import Exchange
from .outcome import VerificationError, VerificationResult


class Verification:
    """A verification by emoji. Another task must keep the client syncing while it runs.

    `request_verification` and the verification callbacks give one. `accept`, `emoji` and `confirm` raise
    `VerificationError` once it has failed.
    """

    def __init__(self, context: Context, exchange: Exchange) -> None:
        self._context = context
        self._exchange = exchange

    @property
    def user_id(self) -> str:
        """The other side: another person, or our own user."""
        return self._exchange.route.user_id

    @property
    def device_id(self) -> str | None:
        """The other side's device. For our own request, None until one has answered."""
        return self._exchange.device_id

    @property
    def device(self) -> OlmDevice | None:
        """That device with the keys that the emoji would verify. None until both sides have agreed to verify."""
        return self._exchange.device

    @property
    def room_id(self) -> str | None:
        """None if the steps go by to-device message."""
        return self._exchange.route.room_id

    @property
    def is_open(self) -> bool:
        """False once it has succeeded, failed or lapsed, or another of our devices has answered."""
        return self._exchange.is_open

    async def accept(self) -> None:
        """Agree to the other side's request. It does nothing for our own, or a second time."""
        await self._exchange.begin()

    async def emoji(self) -> list[tuple[str, str]]:
        """Wait for the seven emoji, each with its name. With stock nio they are three numbers, without names."""
        exchange = self._exchange
        exchange.check()
        if not exchange.has_begun:
            raise VerificationError("Accept the request first")
        await exchange.until(lambda: exchange.emoji)
        exchange.check()
        return list(exchange.emoji or ())

    async def confirm(self) -> VerificationResult:
        """Say that the person has seen the same emoji on both sides. Returns once the other side has said so too."""
        exchange = self._exchange
        exchange.check()
        if exchange.emoji is None:
            raise VerificationError("There are no emoji to confirm yet")
        exchange.confirm()
        await exchange.until(lambda: False)
        exchange.check()
        result = exchange.outcome
        assert isinstance(result, VerificationResult)
        if result.includes_person:
            with suppress(RequestFailed):  # The upkeep tries again.
                await self._context.driver.run(self._context.machine.people.sign_verified())
        return result

    async def reject(self) -> None:
        """Say that the emoji differ."""
        await self._end(VerificationError("The emoji differ", "m.mismatched_sas"))

    async def cancel(self) -> None:
        """Decline the request, or give up. It does nothing once the verification is over."""
        await self._end(VerificationError("The verification was cancelled"))

    async def _end(self, error: VerificationError) -> None:
        if self.is_open:
            self._exchange.end(error)
        await self._exchange.until(lambda: False)
