"""Keeps each room's members and policy current, whatever the application's sync shows.

A room is current while a chain of fresh syncs that hide nothing leads from its whole state to now. Otherwise
a send first asks for what has changed since the last token that we can rely on. The whole state is fetched
only if there is no such token.
"""

from dataclasses import dataclass
from itertools import count
from typing import Any

from msgspec import Struct

from ..._types import MODES, SUITES, strength
from ..base import limits, wire
from ..base.flows import Flow, RequestFailed, call, client_path
from ..base.policy import REQUIRED, PolicyError, write_policy
from ..base.sync_body import dig, events_of, list_at, rooms_in, users_with_device_news
from ..context import Part
from ..group.outbound import Outbound
from ..identities.device_lists import DeviceLists
from .restore_check import RestoreCheck
from .state import ENCRYPTION, Room, Rooms, StateEvent, is_whole_state, state_events
from .sync_filters import Hidden, has_state_changed, sync_policies, sync_state_of
from .sync_history import Link, SyncHistory

# In the place of a token: the policies of all rooms are unknown.
_FROM_SCRATCH = ""


class _Sent(Struct):
    event_id: str


@dataclass
class RoomTracker(Part):
    _rooms: Rooms
    _device_lists: DeviceLists
    _outbound: Outbound
    _history: SyncHistory
    _restore_check: RestoreCheck

    def __post_init__(self) -> None:
        super().__post_init__()
        # Moments order what happens in this process. They are no times.
        self._moments = count(1)
        self.last_sync = self._last_hiding_sync = self._last_break = 0
        self._last_change: dict[str, int] = {}
        self._last_gap: dict[str, int] = {}
        # When we last asked the server about a room that has not changed since.
        self._last_fetch: dict[str, int] = {}
        self._is_fresh = False
        # Rooms of which we may know more than a sync that is already on its way says.
        self._ahead_of_sync: set[str] = set()
        # Rooms that must be asked about, however good the syncs are.
        self._in_doubt: set[str] = set()
        # Rooms that we are surely in. To someone who has left, the server shows a room as it was then.
        self._joined: set[str] = set()

    def is_current(self, room: Room, as_of: int) -> bool:
        """Whether we hold what was true when the sync at the moment `as_of` came, or later."""
        follows_sync = self._is_fresh and room.behind_since is None
        was_fetched = self._last_fetch.get(room.room_id, 0) > as_of
        return bool(room.loaded) and room.room_id not in self._in_doubt and (follows_sync or was_fetched)

    def apply_sync(self, body: dict[str, Any], since: str | None, link: Link, hidden: Hidden) -> None:
        """Call `sync_was_saved` once the transaction has been committed."""
        self._is_fresh, self.last_sync = False, next(self._moments)
        if not link.continues or hidden is Hidden.ANYTHING:
            self._joined.clear()
        if not link.continues:
            self._last_break = self.last_sync
            self._device_lists.mark_all_stale()
            self._rooms.unload_all()
        if hidden is Hidden.ANYTHING:
            self._last_hiding_sync = self.last_sync
            self._rooms.mark_all_behind(since)
            self._restore_check.give_up(None)
            known_until = self._store.get("policies_behind_since", since) if link.continues else _FROM_SCRATCH
            self._store.set(policies_behind_since=known_until)
        for room_id, room in rooms_in(body, "invite"):
            self._rooms.note_arrival(room_id, state_events(list_at(room, "invite_state", "events")))
        for room_id, room in rooms_in(body, "leave"):
            self._apply_room(room_id, room, since, hidden)
            self._leave(room_id)
        for room_id, room in rooms_in(body, "join"):
            self._apply_room(room_id, room, since, hidden)
            self._restore_check.check(room_id, room)
            self._joined.add(room_id)
        self._device_lists.mark_stale(users_with_device_news(body))

    def sync_was_saved(self, link: Link) -> None:
        self._is_fresh = link.is_fresh
        self._ahead_of_sync.clear()
        if link.is_fresh:
            self._restore_check.finish()

    def note_own_change(self, room_id: str) -> None:
        """The next send must respect our own kick or policy, even if no sync has shown it yet."""
        self._ahead_of_sync.add(room_id)
        self._note_change(room_id)

    def bring_up_to_date(self, room_id: str) -> Flow[Room]:
        as_of = self.last_sync
        for _ in range(limits.SEND_STEPS):
            if self.is_current(room := self._rooms.get(room_id), as_of):
                return room
            yield from self.fetch(room)
        raise RequestFailed(f"The state of {room_id} kept changing")

    def needs_encryption(self, room_id: str) -> Flow[bool]:
        """Plaintext goes out only if the room is known to be unencrypted now."""
        room = self._rooms.get(room_id)
        if not (room.encrypted or self.is_current(room, self.last_sync)):
            started, anchor = next(self._moments), self._history.anchor()
            yield from self._fetch_encryption(room_id)
            room = self._rooms.get(room_id)
            if not room.encrypted and room_id in self._joined and self._can_take_answer(room_id, started, anchor):
                with self._store.transaction(durable=False):
                    self._mark_loaded(room_id, started, anchor)
                self._note_fetch(room_id, started)
        if not room.encrypted and room.mode >= REQUIRED:
            raise PolicyError(f"Room {room_id} is not encrypted, and min_mode is {MODES[room.mode]!r}")
        return bool(room.encrypted)

    def fetch(self, room: Room) -> Flow[None]:
        """Ask the server about an encrypted room. A sync can overtake this, so check `is_current` again."""
        room_id, started, anchor = room.room_id, next(self._moments), self._history.anchor()
        since = (room.behind_since or anchor) if room.loaded else None
        if since:
            body = yield from sync_state_of(room_id, since)
            if dig(body, "rooms", "leave", room_id) is not None:
                with self._store.transaction():
                    self._leave(room_id)
                return
            news = dig(body, "rooms", "join", room_id)
            self._restore_check.check(room_id, news)
            # Device lists can be as far behind as the room was.
            events, users = state_events(events_of(news)), users_with_device_news(body)
            if news is None and (yield from has_state_changed(room_id, since)):
                since = None
        if not since:
            events = yield from self._fetch_whole_state(room_id)
            users = [event.state_key for event in events]
        # If we left the room meanwhile, changes alone no longer help.
        if self._can_take_answer(room_id, started, anchor) and (not since or self._rooms.get(room_id).loaded):
            with self._store.transaction(durable=False):
                self._rooms.apply(room_id, events, is_whole=not since or is_whole_state(events))
                self._device_lists.mark_stale(users)
                self._mark_loaded(room_id, started, anchor)
            self._note_fetch(room_id, started)

    def needs_policies(self, *, had_news: bool) -> bool:
        since = self._store.get("policies_behind_since")
        return since == _FROM_SCRATCH or (since is not None and had_news)

    def fetch_policies(self) -> Flow[None]:
        """A reader needs a room's policy too, and the application's filter may hide it."""
        started = next(self._moments)
        body = yield from sync_policies(self._store.get("policies_behind_since"))
        with self._store.transaction():
            for section in ("leave", "join"):
                for room_id, room in rooms_in(body, section):
                    self._rooms.latch_from(room_id, state_events(events_of(room)))
            if self._last_hiding_sync < started:
                self._store.set(policies_behind_since=None)

    def set_policy(self, room_id: str, mode: str, min_kem: str | None) -> Flow[str]:
        """Returns the id of the state event."""
        content = yield from self._fetch_encryption(room_id)
        old = self._rooms.latched(room_id)
        new_strength = strength(SUITES[min_kem]) if min_kem else old.min_strength
        if MODES.index(mode) < old.mode or new_strength < old.min_strength:
            current = write_policy(MODES[old.mode], old.min_strength)
            raise PolicyError(f"A room's policy only tightens, and that of {room_id} is {current}")
        content = {"algorithm": wire.MEGOLM, **content, wire.POLICY_FIELD: write_policy(mode, new_strength)}
        sent = yield from call("PUT", client_path("rooms", room_id, "state", ENCRYPTION, ""), content, _Sent)
        self._rooms.latch(room_id, content)
        return sent.event_id

    def _fetch_whole_state(self, room_id: str) -> Flow[list[StateEvent]]:
        events = state_events((yield from call("GET", client_path("rooms", room_id, "state"), None, list[Any])))
        if not any(event.joins(self._context.me.user_id) for event in events):
            raise RequestFailed(f"This account is not in {room_id}", errcode="M_FORBIDDEN")
        self._restore_check.give_up(room_id)
        return events

    def _fetch_encryption(self, room_id: str) -> Flow[dict[str, Any]]:
        try:
            content = yield from call(
                "GET", client_path("rooms", room_id, "state", ENCRYPTION, ""), None, dict[str, Any]
            )
        except RequestFailed as error:
            if (error.status, error.errcode) == (404, "M_NOT_FOUND"):
                return {}
            raise
        self._rooms.latch(room_id, content)
        return content

    def _apply_room(self, room_id: str, room: Any, since: str | None, hidden: Hidden) -> None:
        state, timeline = (state_events(list_at(room, part, "events")) for part in ("state", "timeline"))
        # A room that we have just joined again shows its creation, and only some of its members.
        if hidden is Hidden.LAZY_MEMBERS and (dig(room, "timeline", "limited") or is_whole_state(state + timeline)):
            self._rooms.mark_members_behind(room_id, since)
            self._last_gap[room_id] = next(self._moments)
        if hidden is not Hidden.NOTHING:  # Lazy loading repeats the members who have spoken.
            state = [event for event in state if not self._rooms.is_known_join(room_id, event)]
        if events := state + timeline:
            self._rooms.apply(room_id, events, is_whole=hidden is Hidden.NOTHING and is_whole_state(events))
            self._note_change(room_id)

    def _leave(self, room_id: str) -> None:
        self._rooms.leave(room_id)
        self._outbound.end(room_id)
        self._joined.discard(room_id)
        self._note_change(room_id)

    def _note_change(self, room_id: str) -> None:
        self._last_change[room_id] = next(self._moments)
        self._last_fetch.pop(room_id, None)
        if room_id in self._ahead_of_sync:
            self._in_doubt.add(room_id)

    def _was_overtaken(self, room_id: str, started: int) -> bool:
        """Whether the answer to a request from that moment may be older than what we have learned since."""
        return max(self._last_change.get(room_id, 0), self._last_gap.get(room_id, 0), self._last_hiding_sync) > started

    def _can_take_answer(self, room_id: str, started: int, anchor: str | None) -> bool:
        """An overtaken answer still serves as a start, if there is a token from which to catch up."""
        return self._last_break < started and (anchor is not None or not self._was_overtaken(room_id, started))

    def _mark_loaded(self, room_id: str, started: int, anchor: str | None) -> None:
        self._rooms.mark_loaded(room_id, behind_since=anchor if self._was_overtaken(room_id, started) else None)

    def _note_fetch(self, room_id: str, started: int) -> None:
        self._ahead_of_sync.add(room_id)
        if self._last_change.get(room_id, 0) < started:
            self._last_fetch[room_id] = started
            self._in_doubt.discard(room_id)
