"""Applies a /sync response, all in one transaction."""

from collections.abc import Callable, Iterator
from typing import Any

from .._core import megolm_index
from . import wire
from .classical_inbox import ClassicalInbox
from .context import Context
from .device_lists import DeviceLists
from .inbox import Inbox
from .outbound import Outbound
from .publish_stock import StockPublisher
from .rooms import Rooms
from .timeline import EncryptedEvent, Timeline


def dig(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _list(value: Any, *path: str) -> list[Any]:
    found = dig(value, *path)
    return found if isinstance(found, list) else []


def _rooms(body: Any, section: str) -> Iterator[tuple[str, Any]]:
    found = dig(body, "rooms", section)
    return (item for item in (found.items() if isinstance(found, dict) else ()) if wire.is_name(item[0]))


class SyncReader:
    def __init__(
        self,
        context: Context,
        device_lists: DeviceLists,
        rooms: Rooms,
        stock: StockPublisher,
        outbound: Outbound,
        timeline: Timeline,
        inbox: Inbox,
        classical: ClassicalInbox,
    ) -> None:
        self._context = context
        self._store = context.store
        self._device_lists = device_lists
        self._rooms = rooms
        self._stock = stock
        self._outbound = outbound
        self._timeline = timeline
        self._handlers: dict[str, Callable[[str, Any], None]] = {
            wire.MESSAGE_TYPE: inbox.receive,
            "m.room.encrypted": classical.receive_olm,
            "m.room_key_request": classical.receive_request,
            "m.room_key.withheld": classical.receive_withheld,
        }
        self._is_first = True
        # Whether the last sync showed that no to-device mail is left on the server.
        self.is_drained = False

    def apply(self, body: dict[str, Any], since: str | None, *, is_filtered: bool) -> None:
        mail = _list(body, "to_device", "events")
        # The next sync makes the server delete the mail, so mail must survive a power cut.
        with self._store.transaction(durable=bool(mail)):
            if not since or since not in (self._store.get("received_token"), self._store.get("sync_token")):
                self._device_lists.mark_all_stale()
                self._rooms.distrust_members(None)
            for room_id, room in _rooms(body, "leave"):
                self._apply_room(room_id, room, is_filtered)
                self._rooms.leave(room_id)
                self._outbound.end(room_id)
            for room_id, room in _rooms(body, "join"):
                self._apply_room(room_id, room, is_filtered)
            changed, left = (
                list(filter(wire.is_name, _list(body, "device_lists", key))) for key in ("changed", "left")
            )
            self._device_lists.mark_stale(changed + left)
            if is_filtered:
                self._rooms.distrust_rooms_of(left)
            for event in mail:
                self._receive(event)
            if wire.is_name(token := body.get("next_batch")):
                self._store.set(received_token=token)
        self._note_key_counts(body)
        self._rooms.finish_sync()
        self._is_first = False
        self.is_drained = not mail

    def _receive(self, event: Any) -> None:
        match event:
            case {"type": str(kind), "sender": sender, "content": content} if kind in self._handlers and wire.is_name(
                sender
            ):
                with self._context.skipping_bad_input(kind, sender):
                    self._handlers[kind](sender, content)

    def _apply_room(self, room_id: str, room: Any, is_filtered: bool) -> None:
        timeline, has_gap = _list(room, "timeline", "events"), bool(dig(room, "timeline", "limited"))
        self._rooms.apply_sync(
            room_id, _list(room, "state", "events") + timeline, is_filtered=is_filtered, has_gap=has_gap
        )
        for event in timeline:
            if dig(event, "type") == "m.room.redaction":
                for target in filter(wire.is_name, (event.get("redacts"), dig(event, "content", "redacts"))):
                    self._timeline.forget(room_id, target)
        if self._is_first:
            self._check_for_restore(room_id, timeline, has_gap)

    def _check_for_restore(self, room_id: str, timeline: list[Any], has_gap: bool) -> None:
        """If this store is an old copy, its session has since been used, and perhaps given to others."""
        session = self._outbound.live(room_id)
        if session is None:
            return
        ours = [event for event in timeline if dig(event, "content", "sender_key") == self._context.me.curve25519]
        is_current = not has_gap
        if ours:
            try:
                last = wire.parse(ours[-1], EncryptedEvent).content
                known = self._outbound.where("session_id = ?", last.session_id)
                is_current = bool(known) and megolm_index(last.ciphertext) < known[0].next_index
            except wire.MALFORMED:
                is_current = False
        if not is_current:
            self._outbound.end(room_id)

    def _note_key_counts(self, body: dict[str, Any]) -> None:
        with self._context.skipping_bad_input("key counts", "the server"):
            counts, unused = (body.get("device_one_time_keys_count"), body.get("device_unused_fallback_key_types"))
            self._stock.note_sync(
                None if counts is None else wire.parse(counts, dict[str, wire.Time]),
                None if unused is None else wire.parse(unused, list[str]),
            )
