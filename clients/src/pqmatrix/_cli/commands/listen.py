"""`listen`."""

import json

import nio

from ... import AsyncClient
from ..._session import limits
from ..._session.errors import Failure
from ..._session.late_keys import awaits_key
from ..._session.messages import Event, decrypted
from ..._session.sync import SyncLoop
from ..connection import connected
from ..invocation import Invocation
from ..messages import Printer, going_back
from ..names import room_name
from ..output import note
from ..place import Place


async def listen(call: Invocation) -> None:
    async with connected(call) as client:
        listener = _Listener(call, client)
        syncs = SyncLoop(client, listener.take, since=listener.place.since)
        await syncs.catch_up()
        if not call.arguments.once:
            note("Listening; Ctrl-C stops")
            await syncs.follow(listener.report)


class _Listener:
    def __init__(self, call: Invocation, client: AsyncClient) -> None:
        self._call = call
        self._client = client
        self._printer = Printer(call, client)
        self.place = Place.load(call.profile)
        self._is_down = False

    def report(self, failure: Failure | None) -> None:
        """Says when an outage begins and when it ends."""
        if failure and not self._is_down:
            note(f"{failure} (trying again at least every {limits.LONGEST_PAUSE_SECONDS} s)")
        elif self._is_down and not failure:
            note("The server is back")
        self._is_down = failure is not None

    async def take(self, response: nio.SyncResponse) -> None:
        """The place moves only after printing, so a crash repeats messages and loses none."""
        arrived = [
            (room_id, event)
            for room_id, info in (*response.rooms.join.items(), *response.rooms.leave.items())
            for event in await self._with_gap(room_id, info.timeline, is_joined=room_id in response.rooms.join)
        ]
        await self._show_late_events()
        for room_id in response.rooms.invite:
            # nio forgets an invitation if the same sync shows it accepted.
            if room := self._client.invited_rooms.get(room_id):
                self._show_invite(room)
        for room_id, event in arrived:
            event = decrypted(self._client, room_id, event)
            await self._printer.show(room_id, event)
            if awaits_key(self._client, event):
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
