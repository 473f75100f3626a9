"""The commands that verify people and devices, with their real keys."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

from nio.crypto import OlmDevice

from ..._nio.client import AsyncClient
from ..._session.errors import Failure
from ..._session.labels import trust_of
from ..._session.names import full_user_id
from ..._session.people import changed_identity, is_post_quantum, own_fingerprint, shortfall, state_of
from ..._session.text import printable
from ..._session.verification import Verification, VerificationError
from ..._session.verifier import Verifier, only_device
from .. import wording
from .command import Command

_USER = r"(@?[^\s:@]+(?::\S+)?)"
_DIGITS = r"(?:[0-9A-Fa-f][\s:-]*){64}"


@dataclass
class TrustCommands:
    """It lasts as long as its client does."""

    _client: AsyncClient
    # Tells every paired client.
    _tell: Callable[[str], None]

    def __post_init__(self) -> None:
        self._verifier = Verifier(self._client)
        # The verification that we have begun or accepted, and whether the user has been shown its emoji.
        self._current: Verification | None = None
        self._is_shown = False
        # By user, the fingerprint of the changed identity that the user was last shown.
        self._shown_changes: dict[str, str | None] = {}

    @property
    def commands(self) -> list[Command]:
        device = rf"{_USER}(?:\s+(\S+))?"
        compared = rf"(?:{_USER}(?:\s+(?!{_DIGITS}$)(\S+))?\s+({_DIGITS}))?"
        return [
            Command("devices [USER]", "list a person's real devices", self.devices, f"{_USER}?"),
            Command("verify [USER [DEVICE]]", "compare emoji, or answer a request", self.verify, f"(?:{device})?"),
            Command("yes", "the emoji match", self.confirm),
            Command("no", "they differ, or you want to stop", self.reject),
            Command(
                "fingerprint [USER [DEVICE] DIGITS]", "show yours, or verify by theirs", self.fingerprint, compared
            ),
            Command("accept USER", "accept a changed identity, without verifying it", self.accept, _USER),
        ]

    async def keep_listening(self) -> NoReturn:
        while True:
            await self._verifier.news()
            if request := self._verifier.request:
                self._tell(
                    f"There is a request to verify, from {_name(request.device)}. Write `verify` to compare emoji."
                )

    async def devices(self, name: str) -> str:
        client, user_id = self._client, self._user(name)
        lines = [f"{printable(user_id)}: {state_of(await client.user_identity(user_id))}"]
        for device in client.device_store.active_user_devices(user_id):
            keys = "post-quantum" if is_post_quantum(client, device) else "classical"
            name = wording.quoted(device.display_name)
            lines.append(f"{wording.device(user_id, device.id)}: {keys}, {trust_of(device)}, {name}")
        return "\n".join(lines)

    async def verify(self, name: str, device_id: str) -> str:
        if self._current:
            await self._current.cancel()
        self._current, self._is_shown = None, False
        self._current = verification = await self._begin(name, device_id)
        self._tell("Waiting for the other side to show the emoji.")
        try:
            emoji = await verification.emoji()
        except VerificationError:
            await verification.cancel()
            raise
        if verification is not self._current:
            raise Failure("Another verification has taken the place of this one")
        self._is_shown = True
        lines = [f"{symbol} {word}".strip() for symbol, word in emoji]
        question = f"Does {_name(verification.device)} show the same, in this order? Compare in person or in a call."
        return "\n".join([question, *lines, "Write `yes` or `no`."])

    async def confirm(self) -> str:
        if not (self._current and self._is_shown):
            raise Failure("There are no emoji to confirm. Begin with `verify`")
        verification, self._current = self._current, None
        result = await verification.confirm()
        if result.includes_person:
            return f"Verified {wording.user(result.device.user_id)} as a person."
        caveat = await shortfall(self._client, result)
        return f"Verified {_name(result.device)}." + (f" But {printable(caveat)}." if caveat else "")

    async def reject(self) -> str:
        verification, self._current = self._current, None
        if not verification:
            raise Failure("No verification is under way")
        await (verification.reject() if self._is_shown else verification.cancel())
        return "Nothing was verified." + " If the emoji differ, someone may be posing as them." * self._is_shown

    async def fingerprint(self, name: str, device_id: str, digits: str) -> str:
        client = self._client
        if not name:
            person = await own_fingerprint(client) or "none, until you run `pqmatrix setup`"
            return f"You, as a person: {person}\nOnly this device, {client.device_id}: {client.pq_fingerprint()}"
        user_id = self._user(name)
        try:
            if not device_id and (await client.user_identity(user_id)).fingerprint:
                return f"{printable(user_id)} is now {state_of(await client.verify_user(user_id, digits))}."
            client.verify_pq_fingerprint(device := await self._device(user_id, device_id), digits)
        except ValueError as error:
            raise Failure(str(error)) from None
        return f"That device is now {trust_of(device)}."

    async def accept(self, name: str) -> str:
        """It takes two steps, so that the user accepts the identity that they were shown."""
        user_id = self._user(name)
        shown = (await changed_identity(self._client, user_id)).fingerprint
        if self._shown_changes.pop(user_id, "") != shown:
            self._shown_changes[user_id] = shown
            return (
                f"The identity of {printable(user_id)} is now: {shown or 'none'}\nThey may have reset it, or someone "
                "may be posing as them. Ask them in person or in a call, and then write the same command again."
            )
        await self._client.accept_identity_change(user_id)
        return f"Accepted the change, without verifying {printable(user_id)}."

    async def _begin(self, name: str, device_id: str) -> Verification:
        if device_id:
            return await self._verifier.verify_device(await self._device(self._user(name), device_id))
        if name:
            return await self._verifier.verify_person(self._user(name), await self._devices(self._user(name)))
        if request := self._verifier.take_request():
            return request
        raise Failure("Nobody has asked to verify. To begin yourself, write `verify @bob:example.org`")

    def _user(self, name: str) -> str:
        return full_user_id(self._client, name) if name else self._client.user_id

    async def _devices(self, user_id: str) -> list[OlmDevice]:
        await self._client.user_identity(user_id)
        if devices := list(self._client.device_store.active_user_devices(user_id)):
            return devices
        raise Failure(f"{user_id} has no other device with encryption")

    async def _device(self, user_id: str, device_id: str) -> OlmDevice:
        devices = await self._devices(user_id)
        if matching := [device for device in devices if device_id in ("", device.id)]:
            return only_device(matching)
        raise Failure(f"Name one of that user's devices: {', '.join(device.id for device in devices)}")


def _name(device: OlmDevice) -> str:
    return f"the device {wording.device(device.user_id, device.id)}"
