"""Sends text in the order typed, asks before anything risky, and hands back what did not go out."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

import nio

from .. import Protection
from .._session.errors import Failure, UnverifiedDevice
from .._session.labels import LABELS, rank
from .._session.owed import name_readers, owed
from .._session.posting import Sent
from .._session.uploads import send_file
from .failures import answer, sorting_failures
from .model import Model, Room
from .person import Person
from .reports import device_name

T = TypeVar("T")


class Sender:
    def __init__(self, model: Model, person: Person, *, ignore_unverified: bool) -> None:
        self._model = model
        self._person = person
        self._ignore_unverified = ignore_unverified
        self._plain_is_allowed: set[str] = set()
        # If only the answer was lost, the same id keeps a second try from showing twice.
        self._transactions: dict[str, tuple[str, str]] = {}
        self._turn = asyncio.Lock()
        self.waiting: list[tuple[Room, str]] = []

    async def flush(self) -> None:
        async with self._turn:
            while self.waiting:
                room, text = self.waiting[0]
                try:
                    expected = await self._ask_if_plain(room)
                    protection = await self._send_text(room, text)
                    del self.waiting[0]
                except Failure as failure:
                    # What was typed after it must not overtake it.
                    unsent = [text for other, text in self.waiting if other is room]
                    self.waiting = [item for item in self.waiting if item[0] is not room]
                    self._person.hand_back(room, "\n".join(unsent))
                    cause = room.departure.explanation if room.departure else failure
                    self._person.tell(f"Not sent: {cause}", is_failure=True)
                else:
                    await self._report(room, "Sent", protection, expected, only_if_amiss=True)

    async def send_file(self, room: Room, path: Path) -> None:
        expected = await self._ask_if_plain(room)
        client = self._model.client
        sent: Sent = await self.minding_trust(
            lambda ignore: answer(send_file(client, room.id, path, ignore_unverified=ignore))
        )
        await self._report(room, f"Sent {path.name}", sent.protection, expected)

    async def owed_keys(self, room: Room) -> str:
        """A sentence to append to a report, if a reader of the room still lacks a key of ours."""
        try:
            waiting = owed((await self._model.check(room)).blockers)
        except Failure:
            return ". Whether every reader has the key is not known"
        return f". The key has not reached {name_readers(waiting)} yet" if waiting else ""

    async def minding_trust(self, attempt: Callable[[bool], Awaitable[T]]) -> T:
        """`attempt` is told whether to ignore unverified devices."""
        try:
            with sorting_failures():
                return await attempt(self._ignore_unverified)
        except UnverifiedDevice as error:
            device = device_name(error.device)
        question = (
            f"This device is not verified, and there may be more:\n\n{device}\n\n"
            "Whoever runs the server could have added it. /devices lists them, and /verify checks one. "
            "If you go on, all of them get keys from now on, in any room that you share."
        )
        if not await self._person.ask("Unverified devices", question, "Go on without verifying"):
            raise Failure(f"A device is not verified. To check it: /verify {device}")
        with sorting_failures():
            return await attempt(True)

    async def _send_text(self, room: Room, text: str) -> Protection:
        client = self._model.client
        content = {"msgtype": "m.text", "body": text.removeprefix("/") if text.startswith("//") else text}
        last_text, transaction = self._transactions.get(room.id, ("", ""))
        if text != last_text:
            self._transactions[room.id] = _, transaction = text, str(uuid4())
        response: nio.RoomSendResponse = await self.minding_trust(
            lambda ignore: answer(client.room_send(room.id, "m.room.message", content, transaction, ignore))
        )
        del self._transactions[room.id]
        return client.protection(response)

    async def _report(
        self, room: Room, what: str, protection: Protection, expected: Protection, *, only_if_amiss: bool = False
    ) -> None:
        """Gives the label of what was sent, which is lower than the room's badge if the room changed meanwhile."""
        is_lower = rank(protection) < rank(expected)
        caveat = await self.owed_keys(room) if protection is not Protection.NONE else ""
        if is_lower or caveat or not only_if_amiss:
            surprise = f", though the room was {LABELS[expected]}" if is_lower else ""
            self._person.tell(f"{what}, {LABELS[protection]}{surprise}{caveat}", is_failure=is_lower or bool(caveat))

    async def _ask_if_plain(self, room: Room) -> Protection:
        """Returns the protection that the person has been led to expect."""
        room.check_not_left()
        if room.id in self._plain_is_allowed:
            return room.status.protection if room.status else Protection.NONE
        # Encryption never goes off again, so only its absence needs a fresh look.
        if room.status and room.status.protection is not Protection.NONE:
            return room.status.protection
        if (protection := (await self._model.check(room)).protection) is Protection.NONE:
            question = (
                "This room is not encrypted. Its servers, and anyone who gets their data, can read what you send.\n\n"
                "/policy turns encryption on."
            )
            if not await self._person.ask("Not encrypted", question, "Send unencrypted"):
                raise Failure("The room is not encrypted")
            self._plain_is_allowed.add(room.id)
            room.check_not_left()
        return protection
