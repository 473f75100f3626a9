"""The client's methods for verifying people by emoji."""

from nio.crypto import OlmDevice

from ..._machine import is_name
from ..sync_loop import SyncLoop
from .handle import Verification
from .requests import Callback


class VerificationMethods(SyncLoop):
    async def request_verification(
        self, user_id: str, *, room_id: str | None = None, device: OlmDevice | None = None
    ) -> Verification:
        """Ask a person, or our own other devices, to compare emoji. Raises `VerificationError` if we cannot ask.

        Args:
            room_id: Ask in this room, as Element does between two people. Without it, or if the server refuses the
                request there, each of the user's devices is asked by to-device message.
            device: Ask and verify only this device of the user's, and not the person.
        """
        if not (is_name(user_id) and user_id.startswith("@")):
            raise ValueError(f"{user_id!r} is not a user id")
        if device and device.user_id != user_id:
            raise ValueError(f"Device {device.id!r} does not belong to {user_id!r}")
        if room_id and (device or user_id == self.user_id):
            raise ValueError("A request in a room goes to another person, and to all of their devices")
        if room_id:
            self._for_room(room_id)
        self._online()
        assert self._verification_requests
        return await self._verification_requests.ask(user_id, room_id, device)

    def add_verification_callback(self, callback: Callback) -> None:
        """Have each request of another device's passed to `callback`, as a `Verification` that is not accepted yet.

        The callback runs in a task of its own, so it can await the whole verification. From now on, requests are not
        answered automatically for nio's `KeyVerificationStart` callbacks.
        """
        self._verification_callbacks.append(callback)

    async def _let_go(self) -> None:
        try:
            if self._verification_requests:
                await self._verification_requests.close()
        finally:
            await super()._let_go()
