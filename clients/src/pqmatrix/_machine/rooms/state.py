"""What we hold of each room: whether it is encrypted, its latched policy, and who may read it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ..._types import MODES
from ..base import limits, wire
from ..base.policy import AUTHENTICATED, Floor, PolicyError, read_policy
from ..context import Part
from ..identities.device_lists import DeviceLists
from ..store.database import LIST, as_list

ENCRYPTION = "m.room.encryption"
_MEMBER = "m.room.member"
_VISIBILITY = "m.room.history_visibility"
_CREATE = "m.room.create"
# The state that bears on encryption. Only a room's whole state holds its creation event.
STATE_TYPES = (ENCRYPTION, _MEMBER, _VISIBILITY, _CREATE)
_READERS = ("join", "invite")
_SYNCS_UNTIL_SHOWN = 2


class Room(NamedTuple):
    room_id: str
    encrypted: bool = False
    mode: int = 0
    min_strength: int = 0
    unknown_policy: str | None = None
    rotation_messages: int | None = None
    rotation_period: int | None = None
    invitees_read: bool = True
    member_since: int = 0
    # Whether we have seen the whole state. For an unencrypted room, that it has no encryption event.
    loaded: bool = False
    changes: int = 0
    behind_since: str | None = None
    authenticated_since: int | None = None
    unsigned_syncs: int = 0

    @property
    def is_authenticated(self) -> bool:
        return self.mode >= AUTHENTICATED

    @property
    def takes_unsigned_keys(self) -> bool:
        """A room that has just become authenticated still does, since they may have been sent before."""
        return not self.is_authenticated or bool(self.unsigned_syncs)

    @property
    def floor(self) -> Floor:
        return Floor(self.min_strength, self.is_authenticated)


class StateEvent(NamedTuple):
    type: str
    state_key: str
    content: dict[str, Any]
    source: dict[str, Any]

    @property
    def date(self) -> int | None:
        return _positive(self.source.get("origin_server_ts"), 2**53)

    def joins(self, user_id: str) -> bool:
        return (self.type, self.state_key, self.content.get("membership")) == (_MEMBER, user_id, "join")


def state_events(events: list[Any]) -> list[StateEvent]:
    """The state events that bear on encryption. One with unusable content counts as emptied."""
    found = []
    for event in events:
        match event:
            case {"type": str(kind), "state_key": str(key)} if kind in STATE_TYPES and wire.is_name(key):
                content = event.get("content")
                found.append(StateEvent(kind, key, content if isinstance(content, dict) else {}, event))
    return found


def is_whole_state(events: list[StateEvent]) -> bool:
    return any(event.type == _CREATE for event in events)


@dataclass
class Rooms(Part):
    """`RoomTracker` says whether what is held here is current."""

    _device_lists: DeviceLists

    def get(self, room_id: str) -> Room:
        """The room, with the client's floors applied."""
        room, min_mode = self.latched(room_id), MODES.index(self._context.settings.min_mode)
        if min_mode >= AUTHENTICATED:
            room = room._replace(authenticated_since=0, unsigned_syncs=0)
        return room._replace(
            mode=max(room.mode, min_mode), min_strength=max(room.min_strength, self._context.min_strength)
        )

    def latched(self, room_id: str) -> Room:
        """The room by its own state alone."""
        rows = self._store.run("SELECT * FROM rooms WHERE room_id = ?", room_id)
        return Room(*rows[0]) if rows else Room(room_id)

    def check_encrypted(self, room_id: str) -> None:
        if not self.get(room_id).encrypted:
            raise PolicyError(f"Room {room_id} is not encrypted")

    def encrypted_ids(self) -> set[str]:
        return set(self._store.column("SELECT room_id FROM rooms WHERE encrypted"))

    def readers(self, room: Room) -> list[str]:
        sql = "SELECT user_id FROM members WHERE room_id = ? AND (joined OR ?)"
        return self._store.column(sql, room.room_id, room.invitees_read)

    def has_reader(self, room: Room, user_id: str) -> bool:
        sql = "SELECT 1 FROM members WHERE room_id = ? AND user_id = ? AND (joined OR ?)"
        return bool(self._store.run(sql, room.room_id, user_id, room.invitees_read))

    def is_known_join(self, room_id: str, event: StateEvent) -> bool:
        sql = "SELECT 1 FROM members WHERE room_id = ? AND user_id = ? AND joined"
        return event.joins(event.state_key) and bool(self._store.run(sql, room_id, event.state_key))

    def all_members(self) -> list[str]:
        return self._store.column("SELECT DISTINCT user_id FROM members")

    def apply(self, room_id: str, events: list[StateEvent], *, is_whole: bool) -> None:
        self._store.run(
            "INSERT INTO rooms (room_id, changes) VALUES (?, 1) ON CONFLICT DO UPDATE SET changes = changes + 1",
            room_id,
        )
        memberships = {}
        if is_whole:
            memberships = dict.fromkeys(
                self._store.column("SELECT user_id FROM members WHERE room_id = ?", room_id), "leave"
            )
        self.latch_from(room_id, events)
        self.note_arrival(room_id, events)
        for event in events:
            if event.type == _VISIBILITY and not event.state_key:
                invitees_read = event.content.get("history_visibility") in ("invited", "shared", "world_readable")
                self._store.run("UPDATE rooms SET invitees_read = ? WHERE room_id = ?", invitees_read, room_id)
            elif event.type == _MEMBER:
                memberships[event.state_key] = str(event.content.get("membership"))
        if self.latched(room_id).encrypted:
            self._set_members(room_id, memberships)
        if is_whole:
            self.mark_loaded(room_id, behind_since=None)

    def leave(self, room_id: str) -> None:
        """The policy stays, in case we come back."""
        self._store.run("DELETE FROM members WHERE room_id = ?", room_id)
        self._store.run("UPDATE rooms SET loaded = 0 WHERE room_id = ?", room_id)

    def mark_loaded(self, room_id: str, *, behind_since: str | None) -> None:
        self._store.run(
            """INSERT INTO rooms (room_id, loaded, behind_since) VALUES (?, 1, ?)
               ON CONFLICT DO UPDATE SET loaded = 1, behind_since = excluded.behind_since""",
            *(room_id, behind_since),
        )

    def unload_all(self) -> None:
        self._store.run("UPDATE rooms SET loaded = 0 WHERE loaded")

    def mark_all_behind(self, since: str | None) -> None:
        self._store.run("UPDATE rooms SET behind_since = ? WHERE loaded AND behind_since IS NULL", since)

    def mark_members_behind(self, room_id: str, since: str | None) -> None:
        sql = "UPDATE rooms SET behind_since = coalesce(behind_since, ?) WHERE room_id = ? AND encrypted"
        self._store.run(sql, since, room_id)

    def latch_from(self, room_id: str, events: list[StateEvent]) -> None:
        for event in events:
            if event.type == ENCRYPTION and not event.state_key:
                self.latch(room_id, event.content, date=event.date)

    def latch(self, room_id: str, content: dict[str, Any], *, date: int | None = None) -> None:
        """Apply `m.room.encryption`. Nothing loosens, and an emptied event changes nothing."""
        policy = read_policy(content)
        messages = _positive(content.get("rotation_period_msgs"), limits.MAX_ROTATION_MESSAGES)
        period = _positive(content.get("rotation_period_ms"), limits.EPOCH_LIFETIME)
        with self._store.transaction():
            self._store.run("INSERT OR IGNORE INTO rooms (room_id) VALUES (?)", room_id)
            # Members are tracked only from here on.
            self._store.run("UPDATE rooms SET encrypted = 1, loaded = 0 WHERE room_id = ? AND NOT encrypted", room_id)
            if policy.mode >= AUTHENTICATED:
                self._date_authentication(room_id, date)
            if content:
                self._store.run(
                    """UPDATE rooms SET mode = max(mode, ?1), min_strength = max(min_strength, ?2), unknown_policy = ?3,
                       rotation_messages = min(coalesce(rotation_messages, ?4), ?4),
                       rotation_period = min(coalesce(rotation_period, ?5), ?5) WHERE room_id = ?6""",
                    *(*policy, messages or limits.ROTATION_MESSAGES, period or limits.ROTATION_PERIOD, room_id),
                )

    def _date_authentication(self, room_id: str, date: int | None) -> None:
        """The sync that shows the policy also brings what was sent just before it.

        Without the event's date, our clock stands in for it. That sync is then still to come, and one that
        is already on its way does not count.
        """
        room = self.latched(room_id)
        if date is None and not room.is_authenticated:
            since, syncs = self._context.now(), _SYNCS_UNTIL_SHOWN
        elif date is not None and (not room.is_authenticated or room.unsigned_syncs):
            since, syncs = date, 1
        elif date is not None and room.authenticated_since is None:
            since, syncs = date, 0
        else:
            return
        sql = "UPDATE rooms SET authenticated_since = ?, unsigned_syncs = ? WHERE room_id = ?"
        self._store.run(sql, since, syncs, room_id)

    def count_sync(self) -> None:
        self._store.run("UPDATE rooms SET unsigned_syncs = unsigned_syncs - 1 WHERE unsigned_syncs")

    def note_arrival(self, room_id: str, events: list[StateEvent]) -> None:
        """Nothing sent before we first came into the room was encrypted for us."""
        for event in events:
            is_ours = (event.type, event.state_key) == (_MEMBER, self._context.me.user_id)
            match event.source:
                case {"unsigned": {"prev_content": {"membership": _}}}:
                    continue
            if is_ours and event.date and event.content.get("membership") in _READERS:
                self._store.run(
                    """INSERT INTO rooms (room_id, member_since) VALUES (?, ?)
                       ON CONFLICT DO UPDATE SET member_since = excluded.member_since WHERE NOT member_since""",
                    *(room_id, min(event.date, self._context.now())),
                )

    def _set_members(self, room_id: str, memberships: dict[str, str]) -> None:
        present = [user for user, membership in memberships.items() if membership in _READERS]
        # The server reports device changes only for users who are in a room with us.
        watched = self._store.column(
            f"SELECT user_id FROM members WHERE joined AND user_id IN {LIST}", as_list(present)
        )
        self._device_lists.mark_stale(set(present) - set(watched))
        self._store.run(f"DELETE FROM members WHERE room_id = ? AND user_id IN {LIST}", room_id, as_list(memberships))
        self._store.run_many(
            "INSERT INTO members VALUES (?, ?, ?)", ((room_id, user, memberships[user] == "join") for user in present)
        )


def _positive(value: object, most: int) -> int | None:
    return min(max(value, 1), most) if isinstance(value, int) else None
