"""Takes nio's own encryption out of `AsyncClient`, and hands syncs to the machine."""

import hashlib
import json
import re
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple
from urllib.parse import unquote

import aiohttp
import nio
from nio.crypto import OlmDevice

from ..._machine.base import limits, wire
from ..._machine.base.flows import RequestFailed
from ..._machine.base.sync_body import dig
from ..._machine.context import logger
from ..._machine.machine import Machine
from ..._machine.rooms.state import ENCRYPTION, state_events
from ..._types import StoreError
from .. import events, failures
from ..device_view import DeviceView
from ..driver import Driver
from ..stand_ins import OlmStandIn, StoreStandIn
from ..verification import PREFIX as VERIFICATION
from .validation import quick_validation

# The machine reads these, and tells the application through notices.
_CONSUMED = (wire.MESSAGE_TYPE, "m.room.encrypted", "m.room_key_request")
_BODY = "_pqmatrix_body"
_MEMBERSHIP_CHANGES = re.compile(r"/rooms/([^/]+)/(invite|kick|ban|leave|state/m\.room\.)")


def _room_of(response: aiohttp.ClientResponse) -> str | None:
    """The room that we asked about, wherever the server redirected us."""
    found = re.search(r"/rooms/([^/]+)/", (*response.history, response)[0].url.raw_path)
    return unquote(found[1]) if found else None


class _Olm(OlmStandIn):
    def _decrypt_megolm_no_error(self, event: nio.MegolmEvent) -> events.RoomEvent:
        return self.decrypt(event)


class Crypto(NamedTuple):
    machine: Machine
    driver: Driver
    olm: OlmStandIn


class BaseClient(nio.AsyncClient):
    _crypto: Crypto | None = None

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # For a client without a store: rooms that the server says are unencrypted, and those that we are surely in.
        self._plain_rooms: set[str] = set()
        self._joined_rooms: set[str] = set()
        # What has reached the callbacks from this sync, and from one that was cut short and will come again.
        self._handled: set[str] = set()
        self._handled_before: set[str] = set()
        self._late_in_flight: set[str] = set()
        self._late_delivered: set[str] = set()

    def _attach(self, machine: Machine) -> None:
        devices = DeviceView(machine)
        self._crypto = Crypto(machine, Driver(self, machine), _Olm(machine, devices))
        self.olm = self._crypto.olm  # type: ignore[assignment]
        self.store = StoreStandIn(machine, devices)  # type: ignore[assignment]
        self._handled_before = set(json.loads(machine.store.get("handled_events", "[]")))

    async def _send_event(self, room_id: str, event_type: str, content: dict[Any, Any], tx_id: str) -> Any:
        method, path, data = nio.Api.room_send(self.access_token, room_id, event_type, content, tx_id)
        return await self._send(nio.RoomSendResponse, method, path, data, (room_id,))

    async def parse_body(self, transport_response: aiohttp.ClientResponse) -> dict[Any, Any]:
        status = transport_response.status
        body = events.load_body(await transport_response.read(), _room_of(transport_response))
        return failures.error_body(status, body) if body is None or status >= 300 else body

    async def send(self, method: str, path: str, *arguments: Any, **options: Any) -> Any:
        if self._crypto and path.partition("?")[0].endswith("/sync"):
            self._crypto.machine.sync_history.note_request(path)
        return await super().send(method, path, *arguments, **options)

    def _note_own_change(self, room_id: str) -> None:
        self._plain_rooms.discard(room_id)
        if self._crypto:
            self._crypto.machine.tracker.note_own_change(room_id)

    def _latch(self, room_id: str, event_type: object, state_key: object, content: object) -> None:
        """For a state event that the application has set or read, apart from a sync."""
        if event_type == ENCRYPTION and not state_key:
            if self._crypto:
                self._crypto.machine.rooms.latch(room_id, content if isinstance(content, dict) else {})
            else:
                self.encrypted_rooms.add(room_id)

    async def create_matrix_response(
        self,
        response_class: type,
        transport_response: aiohttp.ClientResponse,
        data: tuple[Any, ...] | None = None,
        save_to: Any = None,
    ) -> nio.Response:
        change = _MEMBERSHIP_CHANGES.search(transport_response.url.raw_path)
        if change and transport_response.method != "GET":
            self._note_own_change(unquote(change[1]))
        response: nio.Response
        if response_class is nio.SyncResponse:
            body = await self.parse_body(transport_response)
            with quick_validation():
                response = events.parse_sync(body)
            setattr(response, _BODY, body)
        elif response_class is nio.ToDeviceResponse and data and transport_response.status != 200:
            # nio's own parser puts the message where the retry delay belongs.
            error = nio.ErrorResponse.from_dict(await self.parse_body(transport_response))
            response = nio.ToDeviceError(
                error.message, error.status_code, error.retry_after_ms, error.soft_logout, data[0]
            )
        elif issubclass(response_class, nio.FileResponse) and transport_response.status >= 300:
            # nio would save the error page as the file.
            response = failures.as_error(response_class, await self.parse_body(transport_response))
        else:
            response = await super().create_matrix_response(response_class, transport_response, data, save_to)
            if transport_response.status >= 300 and not failures.is_failure(response, transport_response.status):
                response = failures.as_error(response_class, await self.parse_body(transport_response))
            elif room_id := _room_of(transport_response):
                self._note_state(response, room_id)
                self._refuse_plain_history(response, room_id)
        if isinstance(response, nio.JoinResponse):
            self._note_own_change(response.room_id)
        response.transport_response = transport_response  # type: ignore[assignment]
        return response

    async def _handle_sync(self, response: nio.SyncResponse) -> None:
        transport = response.transport_response
        query = (
            transport.url.query
            if isinstance(transport, aiohttp.ClientResponse)
            else {"since": self.next_batch, "filter": None}
        )
        since, previous = query.get("since"), self.next_batch
        if previous == response.next_batch != since:
            return  # A second answer to the same question.
        for section in vars(response.rooms).values():
            for room_id in [room_id for room_id in section if not wire.is_name(room_id)]:
                del section[room_id]
        if self._crypto is None:
            if "filter" in query or not previous:  # It may not show that a room has become encrypted.
                self._plain_rooms.clear()
                self._joined_rooms.clear()
            self._joined_rooms = self._joined_rooms.difference(response.rooms.leave).union(response.rooms.join)
            self._plain_rooms &= self._joined_rooms
            self.next_batch = response.next_batch
            await self._handle_to_device(response)
            await self._handle_rest(response)
            return
        machine, driver, _ = crypto = self._crypto
        body = vars(response).pop(_BODY, None) or events.body_of(response)
        machine.sync.apply(body, since, is_filtered="filter" in query, sync_filter=query.get("filter"))
        await driver.run_beside(machine.before_reading())
        self.next_batch = response.next_batch
        try:
            self._decrypt_timelines(crypto, response)
            await self._deliver_to_device(crypto, response)
            await self._deliver_late_events(crypto)
            await self._handle_rest(response)
            await self._deliver_late_events(crypto)
            await self._handle_expired_verifications()
        except BaseException as error:
            # The next sync repeats this one, without what the application has seen. Unless it is the store's,
            # an error that came before anything new was seen would only come again.
            may_pass = isinstance(error, StoreError) or not isinstance(error, Exception)
            if self.next_batch == response.next_batch and (self._handled or may_pass):
                self.next_batch = previous
                self._handled_before |= self._handled
                with suppress(StoreError):  # After a restart, the application then sees them again.
                    machine.store.set(handled_events=json.dumps(list(self._handled_before)))
            raise
        finally:
            self._handled.clear()
        if self.next_batch == response.next_batch:
            self._handled_before.clear()
            machine.finish_sync(response.next_batch)
        if self.logged_in:
            await driver.upkeep()
            await self._deliver_notices(crypto)

    async def _handle_rest(self, response: nio.SyncResponse) -> None:
        await self._handle_invited_rooms(response)
        await self._handle_joined_rooms(response)
        response.presence_events = [e for e in response.presence_events if isinstance(e, nio.PresenceEvent)]
        await self._handle_presence_events(response)
        await self._handle_global_account_data_events(response)

    def _decrypt_timelines(self, crypto: Crypto, response: nio.SyncResponse) -> None:
        machine = crypto.machine
        with machine.timeline.batch(), quick_validation():
            late = {(room_id, source["event_id"]) for room_id, source in machine.timeline.late_events()}
            for room_id, info in response.rooms.join.items():
                for position, event in enumerate(info.timeline.events):
                    if isinstance(event, nio.MegolmEvent) and event.event_id not in self._handled_before:
                        event.room_id = room_id
                        info.timeline.events[position] = result = crypto.olm.decrypt(event, wait=True)
                        if (room_id, event.event_id) in late and not events.why_unreadable(result):
                            machine.timeline.forget(room_id, event.event_id)
            for room_id, info in (*response.rooms.join.items(), *response.rooms.leave.items()):
                if info.timeline.events and machine.rooms.get(room_id).is_authenticated:
                    info.timeline.events = list(map(events.refuse_if_plain, info.timeline.events))

    def _note_state(self, response: nio.Response, room_id: str) -> None:
        """A policy that the application has seen holds, and history can show when we came into the room."""
        if isinstance(response, nio.RoomGetStateEventResponse) and "errcode" not in response.content:
            self._latch(room_id, response.event_type, response.state_key, response.content)
        elif isinstance(response, nio.RoomGetStateResponse) and self._crypto:
            self._crypto.machine.rooms.latch_from(room_id, state_events(response.events))
        elif isinstance(response, nio.RoomMessagesResponse) and self._crypto:
            sources = [getattr(event, "source", None) for event in response.chunk]
            self._crypto.machine.rooms.note_arrival(room_id, state_events(sources))

    def _refuse_plain_history(self, response: nio.Response, room_id: str) -> None:
        if self._crypto and self._crypto.machine.rooms.get(room_id).is_authenticated:
            for name in ("chunk", "events", "events_before", "events_after", "thread_roots"):
                if isinstance(found := getattr(response, name, None), list):
                    setattr(response, name, list(map(events.refuse_if_plain, found)))
            if found := getattr(response, "event", None):
                vars(response)["event"] = events.refuse_if_plain(found)

    async def _deliver_late_events(self, crypto: Crypto) -> None:
        timeline = crypto.machine.timeline
        # Asked anew each time, since a callback may sync and so deliver some itself.
        while late := timeline.late_events(but=self._late_in_flight, limit=1):
            [(room_id, source)] = late
            if source["event_id"] in self._late_delivered:  # The store failed before it could forget the event.
                timeline.forget(room_id, source["event_id"])
                self._late_delivered.discard(source["event_id"])
                continue
            event = nio.Event.parse_event({**source, "room_id": room_id})
            if isinstance(event, nio.MegolmEvent) and events.why_unreadable(
                event := crypto.olm.decrypt(event, wait=True)
            ):
                continue
            self._late_in_flight.add(event_id := source["event_id"])
            self._handled.add(event_id)
            try:
                await super()._on_event(
                    event, self.rooms.get(room_id) or nio.MatrixRoom(room_id, self.user_id, encrypted=True)
                )
            finally:
                self._late_in_flight.discard(event_id)
                self._late_delivered.add(event_id)
                timeline.forget(room_id, event_id)
                self._late_delivered.discard(event_id)

    async def _deliver_to_device(self, crypto: Crypto, response: nio.SyncResponse) -> None:
        others = [event for event in response.to_device_events if event and dig(event.source, "type") not in _CONSUMED]
        response.to_device_events = await self._deliver_notices(crypto) + others
        for event in others:
            if self._is_unseen(event):
                await self._verify(crypto, event)
                await self._on_to_device(event)

    async def _deliver_notices(self, crypto: Crypto) -> list[nio.ToDeviceEvent]:
        notices, delivered = crypto.machine.context.notices, []
        while notices:
            delivered.append(events.from_notice(notices.popleft()))
            self._is_unseen(delivered[-1])
            await self._on_to_device(delivered[-1])
        return delivered

    async def _verify(self, crypto: Crypto, event: nio.ToDeviceEvent) -> None:
        is_request = isinstance(event, nio.UnknownToDeviceEvent) and event.type == VERIFICATION + "request"
        is_opening = (is_request or isinstance(event, nio.KeyVerificationStart)) and wire.is_name(event.sender)
        if is_opening and crypto.machine.context.allow(f"query {event.sender}", limits.REQUESTS):
            crypto.machine.device_lists.mark_stale([event.sender])
            try:
                await crypto.driver.run(crypto.machine.device_lists.refresh([event.sender]))
            except RequestFailed as error:
                logger.warning("Could not look up a device that wants to verify: %s", error)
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
        with events.skipping_what_nio_rejects():
            super()._handle_joined_state(room_id, join_info, encrypted_rooms)

    def _handle_timeline_event(self, event: Any, room_id: str, room: nio.MatrixRoom, encrypted_rooms: set[str]) -> None:
        # With a store, decryption has been tried already; without one, nio tries none.
        if not isinstance(event, nio.MegolmEvent):
            with events.skipping_what_nio_rejects():
                super()._handle_timeline_event(event, room_id, room, encrypted_rooms)

    def _handle_messages_response(self, response: nio.RoomMessagesResponse) -> None:
        with self._crypto.machine.timeline.batch() if self._crypto else nullcontext(), quick_validation():
            super()._handle_messages_response(response)

    def _invalidate_session_for_member_event(self, room_id: str) -> None:
        """The machine judges a session's readers at each send."""

    def _invalidate_outbound_sessions(self, device: OlmDevice) -> None:
        """The machine judges a session's readers at each send."""

    def _handle_olm_response(self, response: Any) -> None:
        if self._crypto:
            self._crypto.olm.handle_response(response)
