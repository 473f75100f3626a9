"""`listen`."""

from typing import NoReturn

import nio

from ... import AsyncClient
from ..._session import limits
from ..._session.direct import DirectChats
from ..._session.errors import Cause, Failure, ok, reaching
from ..._session.history import TooFarBack, going_back
from ..._session.late_keys import awaits_key, decrypt_again
from ..._session.messages import Event, decrypted
from ..._session.sync import SyncLoop
from ..._session.tasks import first_to_end
from ..connection import connected
from ..invocation import Invocation
from ..names import room_name
from ..output import note
from ..place import Place, sole_listener
from ..printer import Printer
from ..readers import identity_warning


async def listen(call: Invocation) -> None:
    async with connected(call) as client, sole_listener(call.profile), Printer(call, client) as printer:
        listener = _Listener(call, client, printer)
        client.add_identity_callback(lambda identity: note(identity_warning(identity.user_id)))
        syncs = SyncLoop(client, listener.take, since=listener.place.since)
        await syncs.catch_up()
        if call.arguments.once:
            await listener.finish_files()
        else:
            note("Listening; Ctrl-C stops")
            await first_to_end(syncs.follow(listener.report), listener.follow_files())


class _Listener:
    def __init__(self, call: Invocation, client: AsyncClient, printer: Printer) -> None:
        self._call = call
        self._client = client
        self._printer = printer
        self._direct = DirectChats(client)
        self.place = Place.load(call.profile)
        self._waiting = self.place.waiting_events()
        # Messages whose file an earlier run was still fetching, until this run has taken them up.
        self._left_over = set(self.place.saving)
        self._is_down = False

    def report(self, failure: Failure | None) -> None:
        """Says when an outage begins and when it ends."""
        if failure and not self._is_down:
            note(f"{failure} (trying again at least every {limits.LONGEST_PAUSE_SECONDS} s)")
        elif self._is_down and not failure:
            note("The server is back")
        self._is_down = failure is not None

    async def take(self, response: nio.SyncResponse) -> None:
        """Prints what a sync brought. The place moves only afterwards, so a crash repeats messages and loses none."""
        client, rooms = self._client, response.rooms
        await self._direct.take(response)
        arrived = [
            (room_id, decrypted(client, room_id, event))
            for room_id, info in (*rooms.join.items(), *rooms.leave.items())
            for event in await self._with_gap(room_id, info.timeline, is_joined=room_id in rooms.join)
        ]
        waiting = await self._show_late_events()
        for room_id in rooms.invite:
            # nio forgets an invitation if the same sync shows it accepted.
            if room := client.invited_rooms.get(room_id):
                self._show_invite(room)
        await self._printer.show(arrived, patience=limits.FILE_PATIENCE_SECONDS)
        waiting += [(room_id, event) for room_id, event in arrived if awaits_key(client, event)]
        self._waiting = waiting[-limits.WAITING_EVENTS :]
        self.place.keep_waiting(self._waiting)
        self.place.since = response.next_batch
        self._save_place()

    async def finish_files(self) -> None:
        """Returns once every overdue message has been printed, an earlier run's too."""
        for room_id, event_id in [address for address in self.place.saving if address in self._left_over]:
            await self._take_up(room_id, event_id)
        self._save_place()
        while self._printer.overdue:
            await self._show_overdue()

    async def follow_files(self) -> NoReturn:
        await self.finish_files()
        while True:
            await self._show_overdue()

    async def _show_overdue(self) -> None:
        await self._printer.show_overdue()
        self._save_place()

    async def _take_up(self, room_id: str, event_id: str) -> None:
        """Starts a left-over download again. If the server fails, it stays left over for the next run."""
        subject = f"The message {event_id} in {room_id}, whose file was not saved,"
        try:
            with reaching(self._client.homeserver):
                found = await self._client.room_get_event(room_id, event_id)
            if isinstance(found, nio.ErrorResponse) and found.status_code in ("M_NOT_FOUND", "M_FORBIDDEN"):
                note(f"{subject} is no longer on offer from the server")
            else:
                event = decrypted(self._client, room_id, ok(found, "fetch it again").event)
                await self._printer.show([(room_id, event)], patience=0)
        except Failure as failure:
            if failure.cause is Cause.LOGIN:
                raise
            note(f"{subject} waits for the next `pqmatrix listen`. {failure}")
        else:
            self._left_over.discard((room_id, event_id))

    def _save_place(self) -> None:
        self.place.saving = sorted(self._left_over | self._printer.overdue)
        self.place.save(self._call.profile)

    async def _with_gap(self, room_id: str, timeline: nio.Timeline, *, is_joined: bool) -> list[Event]:
        missed = []
        if timeline.limited and timeline.prev_batch and self.place.since:
            try:
                async for event in going_back(self._client, room_id, timeline.prev_batch, self.place.since):
                    missed.append(event)
            except TooFarBack as failure:
                note(f"Messages may be missing from {room_id}. {failure}")
            except Failure as failure:
                # A server may refuse the history of a room that we were removed from, and always will.
                if is_joined:
                    raise
                note(f"Messages may be missing from {room_id}, which you have left. {failure}")
        return [*reversed(missed), *timeline.events]

    async def _show_late_events(self) -> list[tuple[str, Event]]:
        """Prints the waiting events whose key has come, and returns the others."""
        room_ids = [room_id for room_id, _ in self._waiting]
        tried = list(zip(room_ids, decrypt_again(self._client, self._waiting), strict=True))
        opened = [(room_id, event) for room_id, event in tried if not isinstance(event, nio.MegolmEvent)]
        await self._printer.show(opened, patience=limits.FILE_PATIENCE_SECONDS)
        return [(room_id, event) for room_id, event in tried if isinstance(event, nio.MegolmEvent)]

    def _show_invite(self, room: nio.MatrixInvitedRoom) -> None:
        is_direct = self._direct.partner(room) is not None
        data = {"type": "invite", "room_id": room.room_id, "room_name": room_name(room), "sender": room.inviter}
        place, argument = ("a direct chat", f" {room.inviter}") if is_direct else (repr(room_name(room)), "")
        self._call.out.result(
            data | {"is_direct": is_direct},
            f"[invite] {room.inviter} invites you to {place}; accept with `pqmatrix room join{argument}`",
        )
