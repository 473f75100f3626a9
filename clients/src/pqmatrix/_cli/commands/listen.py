"""`listen`."""

import asyncio
import json

import nio

from ... import AsyncClient, Unreadable
from ..._session.errors import Cause, Failure, ok, reaching
from ..._session.messages import KEY_IS_MISSING, Event, decrypted
from ..connection import connected, first_sync
from ..invocation import Invocation
from ..messages import Printer, going_back
from ..names import room_name
from ..output import note
from ..place import Place

_POLL_MILLISECONDS = 30_000
_RETRY_SECONDS = 5
_KEY_MAY_COME = (*KEY_IS_MISSING, Unreadable.WRONG_SENDER)


async def listen(call: Invocation) -> None:
    async with connected(call) as client:
        listener = _Listener(call, client)
        await listener.take(await first_sync(client, listener.place.since))
        while await listener.poll(0):
            pass
        if not call.arguments.once:
            note("Listening; Ctrl-C stops")
            await listener.follow()


class _Listener:
    def __init__(self, call: Invocation, client: AsyncClient) -> None:
        self._call = call
        self._client = client
        self._printer = Printer(call, client)
        self.place = Place.load(call.profile)

    async def follow(self) -> None:
        """Outlasts an outage, but not the end of the login."""
        is_down = False
        while True:
            try:
                with reaching(self._client.homeserver):
                    await self.poll(0 if is_down else _POLL_MILLISECONDS)
            except Failure as failure:
                if failure.cause is Cause.LOGIN:
                    raise
                if not is_down:
                    note(f"{failure} (trying again every {_RETRY_SECONDS} s)")
                is_down = True
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                if is_down:
                    note("The server is back")
                is_down = False

    async def poll(self, timeout: int) -> bool:
        """Returns whether keys came, in which case more may be waiting."""
        response = ok(await self._client.sync(timeout), "sync")
        await self.take(response)
        return bool(response.to_device_events)

    async def take(self, response: nio.SyncResponse) -> None:
        """The place moves only after printing, so a crash repeats messages and loses none."""
        try:
            arrived = [
                (room_id, event)
                for room_id, info in (*response.rooms.join.items(), *response.rooms.leave.items())
                for event in await self._with_gap(room_id, info.timeline, is_joined=room_id in response.rooms.join)
            ]
        except BaseException:
            self._client.next_batch = self.place.since or ""
            raise
        await self._show_late_events()
        for room_id in response.rooms.invite:
            self._show_invite(self._client.invited_rooms[room_id])
        for room_id, event in arrived:
            event = decrypted(self._client, room_id, event)
            await self._printer.show(room_id, event)
            if self._client.why_unreadable(event) in _KEY_MAY_COME:
                self.place.waiting.append((room_id, json.dumps(event.source)))
        self.place.since = response.next_batch
        self.place.save(self._call.profile)

    async def _with_gap(self, room_id: str, timeline: nio.Timeline, *, is_joined: bool) -> list[Event]:
        missed = []
        if timeline.limited and timeline.prev_batch and self.place.since:
            try:
                async for event in going_back(self._client, room_id, timeline.prev_batch, self.place.since):
                    missed.append(event)
            except Failure as failure:
                # A server may refuse the history of a room that we were removed from, and always will.
                if is_joined:
                    raise
                note(f"Messages may be missing from {room_id}, which you have left. {failure}")
        return [*reversed(missed), *timeline.events]

    async def _show_late_events(self) -> None:
        for room_id, source in list(self.place.waiting):
            event = decrypted(self._client, room_id, nio.Event.parse_event(json.loads(source)))
            if not isinstance(event, nio.MegolmEvent):
                await self._printer.show(room_id, event)
                self.place.waiting.remove((room_id, source))

    def _show_invite(self, room: nio.MatrixInvitedRoom) -> None:
        self._call.out.result(
            {"type": "invite", "room_id": room.room_id, "room_name": room_name(room), "sender": room.inviter},
            f"[invite] {room.inviter} invites you to {room_name(room)!r}; accept with `pqmatrix room join`",
        )
