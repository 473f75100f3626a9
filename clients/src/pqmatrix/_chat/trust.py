"""The commands that list and verify devices."""

from collections.abc import Callable, Iterable

from nio.crypto import OlmDevice
from rich.console import Group
from rich.text import Text

from .._nio.health import query_devices
from .._session.errors import Failure
from .._session.verification import Requests, Verification, VerificationError
from . import reports
from .badges import label
from .command import USER, Command
from .failures import answer
from .model import Model
from .person import Person

_MATCH, _DIFFER = "They match", "They differ"


class Trust:
    def __init__(self, model: Model, person: Person) -> None:
        self._model = model
        self._client = model.client
        self._person = person
        self._requests = Requests(model.client)
        self._incoming: list[Verification] = []

    @property
    def commands(self) -> tuple[Command, ...]:
        device = rf"{USER}(?:\s+(\S+))?"
        return (
            Command("/devices [@USER]", "List devices and their trust", self.devices, f"{USER}?"),
            Command("/verify [@USER [DEVICE]]", "Compare emoji, or answer a request", self.verify, f"(?:{device})?"),
            Command(
                "/fingerprint [@USER [DEVICE [DIGITS]]]",
                "Show yours, or compare another's",
                self.fingerprint,
                rf"(?:{device}(?:\s+(.+))?)?",
            ),
        )

    @property
    def request(self) -> Verification | None:
        """The oldest that waits for an answer, so that a later one cannot slip in as the person types."""
        return next((verification for verification in self._incoming if verification.is_open), None)

    async def keep_listening(self, on_request: Callable[[], None]) -> None:
        while True:
            verification = await self._requests.next()
            self._incoming = [*(earlier for earlier in self._incoming if earlier.is_open), verification]
            on_request()

    async def devices(self, user_id: str = "") -> None:
        room = self._model.current
        members = room.state.users if room else [self._client.user_id]
        devices = await self._devices_of([user_id] if user_id else sorted(members))
        await self._person.ask("Devices", reports.device_list(devices))

    async def verify(self, user_id: str = "", device_id: str = "") -> None:
        if user_id:
            verification = await Verification.start(self._client, await self._device(user_id, device_id))
        elif request := self.request:
            self._incoming.remove(verification := request)
        else:
            raise Failure("No device has asked to verify. To begin yourself: /verify @user:server")
        name = reports.device_name(verification.device)
        try:
            self._person.tell(f"Waiting for {name} to show its emoji…")
            emoji = reports.table(await verification.emoji())
            question = Text(f"Does {name} show the same, in this order? Compare in person or in a call.\n")
            choice = await self._person.ask("Verify by emoji", Group(question, emoji), _DIFFER, _MATCH)
            if choice == _MATCH:
                self._person.tell(f"Waiting for {name} to confirm…")
                await verification.confirm()
                self._note_verified(verification.device, ". Authenticated rooms also need /fingerprint")
            elif choice == _DIFFER:
                await verification.reject()
                self._person.tell(f"Not verified: someone may be posing as {name}", is_failure=True)
            else:
                await verification.cancel()
                self._person.tell("The verification is cancelled")
        except VerificationError:
            await verification.cancel()
            raise

    async def fingerprint(self, user_id: str = "", device_id: str = "", digits: str = "") -> None:
        client = self._client
        device = await self._device(user_id, device_id) if user_id else None
        try:
            if device and digits:
                client.verify_pq_fingerprint(device, digits)
                self._note_verified(device)
                return
            shown = reports.fingerprint(client.pq_fingerprint(device))
        except ValueError as error:
            raise Failure(str(error)) from None
        if device is None:
            introduction = Text(f"This device is {label(client.user_id)} {label(client.device_id)}\n")
            await self._person.ask("Your fingerprint", Group(introduction, shown))
            return
        question = Text(f"Does /fingerprint on {reports.device_name(device)} show all of these digits?\n")
        choice = await self._person.ask("Compare the fingerprint", Group(question, shown), _DIFFER, _MATCH)
        if choice == _MATCH:
            client.verify_pq_fingerprint(device, shown.plain)
            self._note_verified(device)
        elif choice == _DIFFER:
            self._person.tell(f"Not verified: someone may be posing as {reports.device_name(device)}", is_failure=True)

    def _note_verified(self, device: OlmDevice, caveat: str = "") -> None:
        self._model.trust_changed()
        self._person.tell(f"Verified {reports.device_name(device)}{caveat}")

    async def _devices_of(self, user_ids: Iterable[str]) -> list[OlmDevice]:
        client = self._client
        await answer(query_devices(client))
        devices = [
            device
            for user_id in user_ids
            for device in client.device_store.active_user_devices(user_id)
            if (device.user_id, device.id) != (client.user_id, client.device_id)
        ]
        if not devices:
            raise Failure("No such device is known. Others' devices appear once you share an encrypted room")
        return devices

    async def _device(self, user_id: str, device_id: str) -> OlmDevice:
        devices = await self._devices_of([user_id])
        matching = [device for device in devices if device_id in ("", device.id)]
        if len(matching) != 1:
            raise Failure(f"Name one of that user's devices: {', '.join(device.id for device in devices)}")
        return matching[0]
