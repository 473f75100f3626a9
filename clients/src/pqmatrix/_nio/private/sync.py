"""Hands each sync to the machine, and its events to the application, once each."""

import hashlib
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import aiohttp
import nio
from nio.crypto import OlmDevice

from ..._machine import MESSAGE_TYPE, IdentityChanged, LateEvent, Machine, dig, is_name
from ..._types import StoreError
from .. import events, parsing
from ..device_view import DeviceView
from ..driver import Driver
from ..stand_ins import OlmStandIn, StoreStandIn
from ..verification.context import Context
from ..verification.requests import Callback, Requests
from ..verification.routes import PREFIX as VERIFICATION
from .responses import BODY, Crypto, ResponseReader
from .validation import quick_validation

# The machine reads these, and tells the application through its own events.
_CONSUMED = (MESSAGE_TYPE, "m.room.encrypted", "m.room_key_request")


class _Olm(OlmStandIn):
    def _decrypt_megolm_no_error(self, event: nio.MegolmEvent) -> events.RoomEvent:
        return self.decrypt(event)


class SyncHandler(ResponseReader):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # For a client without a store: the rooms that we are surely in.
        self._joined_rooms: set[str] = set()
        # What has reached the callbacks from this sync, and from one that was cut short and will come again.
        self._handled: set[str] = set()
        self._handled_before: set[str] = set()
        self._syncs_in_hand = 0
        # By event id, the late events that are in a callback, and those that the store has failed to forget.
        self._late_in_flight: set[str] = set()
        self._late_delivered: dict[str, LateEvent] = {}
        self._verification_callbacks: list[Callback] = []
        self._verification_requests: Requests | None = None

    def _attach(self, machine: Machine) -> None:
        devices = DeviceView(machine)
        self._crypto = Crypto(machine, Driver(self), _Olm(machine, devices))
        self.olm = self._crypto.olm  # type: ignore[assignment]
        self.store = StoreStandIn(machine, devices)  # type: ignore[assignment]
        self._handled_before = machine.bookmarks.handled_events()
        context = Context(machine, self._crypto.driver, devices)
        self._verification_requests = Requests(context, self._verification_callbacks)

    async def _handle_sync(self, response: nio.SyncResponse) -> None:
        since, sync_filter = self.next_batch, None
        if isinstance(transport := response.transport_response, aiohttp.ClientResponse):
            since, sync_filter = transport.url.query.get("since"), transport.url.query.get("filter", "")
        if self.next_batch == response.next_batch != since:
            return  # A second answer to the same question.
        for section in vars(response.rooms).values():
            for room_id in [room_id for room_id in section if not is_name(room_id)]:
                del section[room_id]
        self._syncs_in_hand += 1
        try:
            if self._crypto:
                await self._handle_with_machine(self._crypto, response, since, sync_filter)
            else:
                await self._handle_without_store(response, is_filtered=sync_filter != "")
        finally:
            self._syncs_in_hand -= 1

    async def _handle_without_store(self, response: nio.SyncResponse, *, is_filtered: bool) -> None:
        if is_filtered or not self.next_batch:  # It may not show that a room has become encrypted.
            self._plain_rooms.clear()
            self._joined_rooms.clear()
        self._joined_rooms = self._joined_rooms.difference(response.rooms.leave).union(response.rooms.join)
        self._plain_rooms &= self._joined_rooms
        self.next_batch = response.next_batch
        await self._handle_to_device(response)
        await self._handle_rest(response)

    async def _handle_with_machine(
        self, crypto: Crypto, response: nio.SyncResponse, since: str | None, sync_filter: str | None
    ) -> None:
        machine, driver, _ = crypto
        previous = self.next_batch
        body = vars(response).pop(BODY, None) or parsing.body_of(response)
        await driver.run(machine.receive_sync(body, since, sync_filter))
        if self.next_batch == response.next_batch != since:
            return  # Another answer to the same question has been handed over meanwhile.
        self.next_batch = response.next_batch
        try:
            crypto.olm.device_store.refresh()
            unreadable = self._decrypt_timelines(crypto, response)
            await self._deliver_to_device(crypto, response)
            # A key can come in the background, but an event must not come readable before it comes unreadable.
            await self._deliver_late_events(machine, but=unreadable)
            await self._handle_rest(response)
            await self._deliver_late_events(machine)
            await self._handle_expired_verifications()
            if self._verification_requests:
                self._verification_requests.finish_sync()
        except BaseException as error:
            # The next sync repeats this one, without what the application has seen. Unless it is the store's,
            # an error that came before anything new was seen would only come again.
            may_pass = isinstance(error, StoreError) or not isinstance(error, Exception)
            if self.next_batch == response.next_batch and (self._handled or may_pass):
                self.next_batch = previous
                self._handled_before |= self._handled
                with suppress(StoreError):  # After a restart, the application then sees them again.
                    machine.bookmarks.save_handled_events(self._handled_before)
            raise
        finally:
            self._handled.clear()
        if self.next_batch == response.next_batch:
            self._handled_before.clear()
            machine.finish_sync(response.next_batch, self._late_delivered.values())
            self._late_delivered.clear()
        if self.logged_in:
            await driver.run(machine.upkeep())
            await self._deliver_machine_events(machine)

    async def _handle_rest(self, response: nio.SyncResponse) -> None:
        await self._handle_invited_rooms(response)
        await self._handle_joined_rooms(response)
        response.presence_events = [e for e in response.presence_events if isinstance(e, nio.PresenceEvent)]
        await self._handle_presence_events(response)
        await self._handle_global_account_data_events(response)

    def _decrypt_timelines(self, crypto: Crypto, response: nio.SyncResponse) -> set[str]:
        """Returns the ids of the events that stay unreadable."""
        timelines = [info.timeline.events for info in response.rooms.join.values()]
        for room_id, timeline in zip(response.rooms.join, timelines, strict=True):
            for event in timeline:
                if isinstance(event, nio.MegolmEvent):
                    event.room_id = room_id
        with quick_validation():
            unreadable = crypto.olm.decrypt_in_place(timelines, live=True, but=self._handled_before)
        for room_id, info in (*response.rooms.join.items(), *response.rooms.leave.items()):
            if any(map(events.is_plain, info.timeline.events)) and crypto.machine.rooms.is_authenticated(room_id):
                info.timeline.events = list(map(events.refuse_if_plain, info.timeline.events))
        return unreadable

    async def _deliver_late_events(self, machine: Machine, but: Collection[str] = ()) -> None:
        # Asked anew each time, since a callback may sync and so deliver some itself.
        while found := machine.late_events(1, but=(*but, *self._late_in_flight, *self._late_delivered)):
            [late] = found
            event = nio.Event.parse_event({**late.source, "room_id": late.room_id})
            if isinstance(event, nio.MegolmEvent):
                event = events.from_result(event, late.decrypted)
            room = self.rooms.get(late.room_id) or nio.MatrixRoom(late.room_id, self.user_id, encrypted=True)
            self._late_in_flight.add(event_id := late.source["event_id"])
            self._handled.add(event_id)
            try:
                self._take_verification_step(event, room.room_id)
                await super()._on_event(event, room)
            finally:
                self._late_in_flight.discard(event_id)
                self._late_delivered[event_id] = late
                machine.forget(found)
                del self._late_delivered[event_id]

    async def _deliver_to_device(self, crypto: Crypto, response: nio.SyncResponse) -> None:
        others = [event for event in response.to_device_events if event and dig(event.source, "type") not in _CONSUMED]
        response.to_device_events = await self._deliver_machine_events(crypto.machine) + others
        for event in others:
            if self._is_unseen(event) and not self._take_verification_step(event):
                self._verify(crypto, event)
                await self._on_to_device(event)

    async def _deliver_machine_events(self, machine: Machine) -> list[nio.ToDeviceEvent]:
        delivered = []
        for news in machine.take_events():
            if isinstance(news, IdentityChanged):
                await self._on_identity_changed(news.user_id)
                continue
            delivered.append(event := events.to_device_event(news))
            self._is_unseen(event)
            await self._on_to_device(event)
        return delivered

    async def _on_identity_changed(self, user_id: str) -> None:
        """For a subclass, which has the callbacks."""

    def _take_verification_step(self, event: object, room_id: str | None = None) -> bool:
        """True if it belongs to a `Verification`. nio's to-device callbacks could not answer such a step."""
        requests = self._verification_requests
        return requests is not None and requests.receive(getattr(event, "source", None), room_id)

    def _verify(self, crypto: Crypto, event: nio.ToDeviceEvent) -> None:
        is_request = isinstance(event, nio.UnknownToDeviceEvent) and event.type == VERIFICATION + "request"
        is_opening = is_request or isinstance(event, nio.KeyVerificationStart)
        if is_opening and not (is_name(event.sender) and crypto.machine.devices.admit_verification(event.sender)):
            return
        if isinstance(event, nio.KeyVerificationEvent):
            crypto.olm.verifications.receive(event)
        # Say "ready" only for an application that will hear of the start.
        elif is_request and any(
            cb.filter is None or issubclass(nio.KeyVerificationStart, cb.filter) for cb in self.to_device_callbacks
        ):
            crypto.olm.verifications.receive_request(event)

    def _is_unseen(self, event: object, room: nio.MatrixRoom | None = None) -> bool:
        """Call just before an event's callbacks."""
        name = dig(getattr(event, "source", None), "event_id")
        if not (room and isinstance(name, str)):
            name = hashlib.sha256(ascii((room and room.room_id, event)).encode()).hexdigest()
        if self._crypto and name not in self._handled_before:
            self._handled.add(name)
        return name not in self._handled_before

    async def _on_event(self, event: Any, room: nio.MatrixRoom) -> None:
        if self._is_unseen(event, room):
            self._take_verification_step(event, room.room_id)
            await super()._on_event(event, room)

    async def _on_invited_rooms(self, event: Any, room: nio.MatrixRoom) -> None:
        if self._is_unseen(event, room):
            await super()._on_invited_rooms(event, room)

    async def _on_ephemeral(self, event: Any, room: nio.MatrixRoom) -> None:
        if self._is_unseen(event, room):
            await super()._on_ephemeral(event, room)

    async def _on_room_account_data(self, event: Any, room: nio.MatrixRoom) -> None:
        if self._is_unseen(event, room):
            await super()._on_room_account_data(event, room)

    async def _on_presence(self, event: Any) -> None:
        if self._is_unseen(event):
            await super()._on_presence(event)

    async def _on_global_account_data(self, event: Any) -> None:
        if self._is_unseen(event):
            await super()._on_global_account_data(event)

    def _handle_joined_state(self, room_id: str, join_info: nio.RoomInfo, encrypted_rooms: set[str]) -> None:
        with parsing.skipping_what_nio_rejects():
            super()._handle_joined_state(room_id, join_info, encrypted_rooms)

    def _handle_timeline_event(self, event: Any, room_id: str, room: nio.MatrixRoom, encrypted_rooms: set[str]) -> None:
        # With a store, decryption has been tried already; without one, nio tries none.
        if not isinstance(event, nio.MegolmEvent):
            with parsing.skipping_what_nio_rejects():
                super()._handle_timeline_event(event, room_id, room, encrypted_rooms)

    def _invalidate_session_for_member_event(self, room_id: str) -> None:
        """The machine judges a session's readers at each send."""

    def _invalidate_outbound_sessions(self, device: OlmDevice) -> None:
        """The machine judges a session's readers at each send."""
