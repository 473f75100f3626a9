"""The commands that list and verify people and devices."""

from collections.abc import Callable, Iterable

from nio.crypto import OlmDevice
from rich.console import Group
from rich.text import Text

from .. import IdentityState, UserIdentity, VerificationResult
from .._nio.health import known_identities, query_devices
from .._session.errors import Failure
from .._session.people import changed_identity, own_fingerprint, shortfall, state_of
from .._session.verification import Verification, VerificationError
from .._session.verifier import Verifier, only_device
from . import reports
from .badges import identifier
from .command import USER, Command
from .failures import answer, sorting_failures
from .model import Model
from .person import Person

_MATCH, _DIFFER = "They match", "They differ"
# A pasted fingerprint: 64 digits, in groups or not. No device id is that long.
_DIGITS = r"(?:[0-9A-Fa-f][\s:-]*){64}"


class Trust:
    def __init__(self, model: Model, person: Person) -> None:
        self._model = model
        self._client = model.client
        self._person = person
        self._verifier = Verifier(model.client)

    @property
    def commands(self) -> tuple[Command, ...]:
        device = rf"{USER}(?:\s+(\S+))?"
        return (
            Command("/devices [@USER]", "List people and devices, with their trust", self.devices, f"{USER}?"),
            Command("/verify [@USER [DEVICE]]", "Compare emoji, or answer a request", self.verify, f"(?:{device})?"),
            Command(
                "/fingerprint [@USER [DEVICE] [DIGITS]]",
                "Show yours, or compare another's",
                self.fingerprint,
                rf"(?:{USER}(?:\s+(?!{_DIGITS}$)(\S+))?(?:\s+(.+))?)?",
            ),
            Command("/trust @USER", "Accept a changed identity", self.accept, USER),
        )

    @property
    def request(self) -> Verification | None:
        return self._verifier.request

    async def keep_listening(self, on_request: Callable[[], None]) -> None:
        while True:
            await self._verifier.news()
            on_request()

    async def devices(self, user_id: str = "") -> None:
        room = self._model.current
        members = room.state.users if room else [self._client.user_id]
        devices = await self._devices_of([user_id] if user_id else sorted(members))
        identities = known_identities(self._client, (device.user_id for device in devices))
        people = reports.table((identifier(identity.user_id), state_of(identity)) for identity in identities)
        await self._person.ask("People and devices", Group(people, "", reports.device_list(devices)))

    async def verify(self, user_id: str = "", device_id: str = "") -> None:
        with sorting_failures():
            verification = await self._begin(user_id, device_id)
        try:
            self._person.tell(f"Waiting for {identifier(user_id or verification.device.user_id)} to show the emoji…")
            emoji = reports.table(await verification.emoji())
            name = reports.device_name(verification.device)
            question = Text(f"Does {name} show the same, in this order? Compare in person or in a call.\n")
            choice = await self._person.ask("Verify by emoji", Group(question, emoji), _DIFFER, _MATCH)
            if choice == _MATCH:
                self._person.tell(f"Waiting for {name} to confirm…")
                with sorting_failures():
                    await self._note_emoji(await verification.confirm())
            elif choice == _DIFFER:
                await verification.reject()
                self._note_difference(name)
            else:
                await verification.cancel()
                self._person.tell("The verification is cancelled")
        except VerificationError:
            await verification.cancel()
            raise

    async def fingerprint(self, user_id: str = "", device_id: str = "", digits: str = "") -> None:
        with sorting_failures():
            try:
                if not user_id:
                    await self._show_own_fingerprints()
                elif not device_id and (identity := await self._client.user_identity(user_id)).fingerprint:
                    await self._compare_person(identity, digits)
                else:
                    await self._compare_device(await self._device(user_id, device_id), digits)
            except ValueError as error:
                raise Failure(str(error)) from None

    async def accept(self, user_id: str) -> None:
        client, name = self._client, identifier(user_id)
        with sorting_failures():
            shown = (await changed_identity(client, user_id)).fingerprint
            news = f"{name} has a new identity." if shown else f"{name} no longer has an identity."
            question = Text(
                f"{news} They may have reset it, or someone may be posing as them. Ask them in person or in a call. "
                "If you accept, they are not verified.\n"
            )
            body = Group(question, reports.fingerprint(shown or ""))
            if not await self._person.ask("A changed identity", body, "Accept it"):
                return
            if (await changed_identity(client, user_id)).fingerprint != shown:
                raise Failure(f"The identity of {name} has changed once more, so nothing was accepted")
            await client.accept_identity_change(user_id)
        self._model.trust_changed()
        self._person.tell(f"Accepted the change, without verifying {name}")

    async def _begin(self, user_id: str, device_id: str) -> Verification:
        if device_id:
            return await self._verifier.verify_device(await self._device(user_id, device_id))
        if user_id:
            return await self._verifier.verify_person(user_id, await self._devices_of([user_id]))
        if request := self._verifier.take_request():
            return request
        raise Failure("No device has asked to verify. To begin yourself: /verify @user:server")

    async def _show_own_fingerprints(self) -> None:
        client = self._client
        user = identifier(client.user_id)
        person = [Text("This device has not verified your identity. Run: pqmatrix setup")]
        if digits := await own_fingerprint(client):
            person = [Text(f"You, {user}, with all devices that you have signed"), reports.fingerprint(digits)]
        device = Text(f"\nOnly this device, {user} {identifier(client.device_id or '')}")
        await self._person.ask(
            "Your fingerprints", Group(*person, device, reports.fingerprint(client.pq_fingerprint()))
        )

    async def _compare_person(self, identity: UserIdentity, digits: str) -> None:
        name = identifier(identity.user_id)
        if digits := digits or await self._ask_about(f"show {name}, as a person,", name, identity.fingerprint or ""):
            self._note_person(await self._client.verify_user(identity.user_id, digits))

    async def _compare_device(self, device: OlmDevice, digits: str) -> None:
        client, name = self._client, reports.device_name(device)
        if digits := digits or await self._ask_about(f"on {name} show", name, client.pq_fingerprint(device)):
            client.verify_pq_fingerprint(device, digits)
            self._note_device(device)

    async def _ask_about(self, where: str, name: str, digits: str) -> str:
        """Returns the digits that were shown if the person says that they match, and else nothing."""
        body = Group(Text(f"Does /fingerprint {where} all of these digits?\n"), reports.fingerprint(digits))
        choice = await self._person.ask("Compare the fingerprint", body, _DIFFER, _MATCH)
        if choice == _DIFFER:
            self._note_difference(name)
        return digits if choice == _MATCH else ""

    async def _note_emoji(self, result: VerificationResult) -> None:
        if result.includes_person:
            self._note_person(await self._client.user_identity(result.device.user_id))
        elif await shortfall(self._client, result):
            self._note_device(result.device, ", but not the person. Authenticated rooms also need /fingerprint")
        else:
            self._note_device(result.device, ". Authenticated rooms also need /fingerprint")

    def _note_person(self, identity: UserIdentity) -> None:
        self._model.trust_changed()
        name = identifier(identity.user_id)
        if identity.state is not IdentityState.VERIFIED:
            raise Failure(f"The identity of {name} has changed since the comparison")
        caveat = "" if identity.post_quantum else ". Authenticated rooms need /fingerprint, after their pqmatrix setup"
        self._person.tell(f"Verified {name} as a person{caveat}")

    def _note_device(self, device: OlmDevice, caveat: str = "") -> None:
        self._model.trust_changed()
        if not device.verified:
            raise Failure(f"{reports.device_name(device)} stays unverified: its owner revoked it")
        self._person.tell(f"Verified {reports.device_name(device)}{caveat}")

    def _note_difference(self, name: str) -> None:
        self._person.tell(f"Not verified: someone may be posing as {name}", is_failure=True)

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
        if matching := [device for device in devices if device_id in ("", device.id)]:
            return only_device(matching)
        raise Failure(f"Name one of that user's devices: {', '.join(device.id for device in devices)}")
