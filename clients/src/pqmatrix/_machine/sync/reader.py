"""Applies a /sync response, all in one transaction."""

from collections.abc import Callable
from typing import Any

from ..base import limits, wire
from ..base.sync_body import dig, list_at, rooms_in
from ..context import Context
from ..prekeys.publish_stock import StockPublisher
from ..receiving.decryption import Timeline
from ..rooms.sync_filters import Hidden, SyncFilters
from ..rooms.sync_history import SyncHistory
from ..rooms.tracker import RoomTracker
from .olm_to_device import ClassicalInbox
from .pq_to_device import Inbox


class SyncReader:
    def __init__(
        self,
        context: Context,
        history: SyncHistory,
        filters: SyncFilters,
        tracker: RoomTracker,
        stock: StockPublisher,
        timeline: Timeline,
        inbox: Inbox,
        classical: ClassicalInbox,
    ) -> None:
        self._context = context
        self._store = context.store
        self._history = history
        self._filters = filters
        self._tracker = tracker
        self._stock = stock
        self._timeline = timeline
        self._handlers: dict[str, Callable[[str, Any], None]] = {
            wire.MESSAGE_TYPE: inbox.receive,
            "m.room.encrypted": classical.receive_olm,
            "m.room_key_request": classical.receive_request,
            "m.room_key.withheld": classical.receive_withheld,
        }
        # What the last sync showed: that no to-device mail is left on the server, that more is probably
        # waiting, and that it brought anything to read at all.
        self.is_drained = self.has_backlog = self.had_news = False

    def apply(
        self, body: dict[str, Any], since: str | None, *, is_filtered: bool, sync_filter: str | None = None
    ) -> None:
        """`sync_filter` is the request's parameter. A filter that is not given is taken to hide anything."""
        hidden = self._filters.hidden_by(sync_filter) if is_filtered else Hidden.NOTHING
        mail, rooms = list_at(body, "to_device", "events"), [*rooms_in(body, "leave"), *rooms_in(body, "join")]
        token = body["next_batch"] if wire.is_name(body.get("next_batch")) else None
        # The next sync makes the server delete the mail, so mail must survive a power cut.
        with self._context.undoing_notices(), self._store.transaction(durable=bool(mail)):
            link = self._history.record(since, token, has_news=bool(rooms))
            self._tracker.apply_sync(body, since, link, hidden)
            for room_id, room in rooms:
                self._apply_redactions(room_id, room)
            self._date_device(rooms)
            for event in mail:
                self._receive(event)
        self._tracker.sync_was_saved(link)
        self.is_drained, self.has_backlog = not mail, len(mail) >= limits.FULL_MAIL_BATCH
        self.had_news = bool(mail or rooms)
        self._note_key_counts(body)

    def _receive(self, event: Any) -> None:
        match event:
            case {"type": str(kind), "sender": sender, "content": content} if kind in self._handlers and wire.is_name(
                sender
            ):
                with self._context.skipping_bad_input(kind, sender):
                    self._handlers[kind](sender, content)

    def _date_device(self, rooms: list[tuple[str, Any]]) -> None:
        """Our clock dated this device, and may have been ahead. An event's date and age give the server's time."""
        times = [self._context.now()]
        for _, room in rooms:
            match list_at(room, "timeline", "events")[-1:]:
                case [{"origin_server_ts": int(date), "unsigned": {"age": int(age)}}]:
                    times.append(max(date + age, 0))
        if min(times) < self._store.get("created"):
            self._store.set(created=min(times))

    def _apply_redactions(self, room_id: str, room: Any) -> None:
        for event in list_at(room, "timeline", "events"):
            if dig(event, "type") == "m.room.redaction":
                for target in filter(wire.is_name, (event.get("redacts"), dig(event, "content", "redacts"))):
                    self._timeline.forget(room_id, target)

    def _note_key_counts(self, body: dict[str, Any]) -> None:
        with self._context.skipping_bad_input("key counts", "the server"):
            counts, unused = (body.get("device_one_time_keys_count"), body.get("device_unused_fallback_key_types"))
            self._stock.note_sync(
                None if counts is None else wire.parse(counts, dict[str, wire.Time]),
                None if unused is None else wire.parse(unused, list[str]),
            )
