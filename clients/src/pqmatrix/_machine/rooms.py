"""Rooms: whether they are encrypted, their latched policy, and who may read them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from msgspec import Struct

from .._types import MODES, SUITES, strength
from . import limits, wire
from .context import Context
from .device_lists import DeviceLists
from .http import Flow, RequestFailed, call, client_path
from .policy import AUTHENTICATED, REQUIRED, Floor, PolicyError, read_policy, write_policy
from .store import LIST, as_list

_ENCRYPTION = "m.room.encryption"
_MEMBER = "m.room.member"
_VISIBILITY = "m.room.history_visibility"
_CREATE = "m.room.create"
_READERS = ("join", "invite")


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
    loaded: bool = False
    changes: int = 0

    @property
    def is_authenticated(self) -> bool:
        return self.mode >= AUTHENTICATED

    @property
    def floor(self) -> Floor:
        return Floor(self.min_strength, self.is_authenticated)


class _Event(NamedTuple):
    type: str
    state_key: str
    content: dict[str, Any]
    source: dict[str, Any]


class _Sent(Struct):
    event_id: str


class Rooms:
    def __init__(self, context: Context, device_lists: DeviceLists) -> None:
        self._context = context
        self._store = context.store
        self._device_lists = device_lists
        self._checked_plain: set[str] = set()
        # Rooms of which we know more than a sync that is already on its way may say.
        self._ahead_of_sync: set[str] = set()

    def get(self, room_id: str) -> Room:
        """The room, with the client's floors applied."""
        rows = self._store.run("SELECT * FROM rooms WHERE room_id = ?", room_id)
        room = Room(*rows[0]) if rows else Room(room_id)
        settings = self._context.settings
        return room._replace(
            mode=max(room.mode, MODES.index(settings.min_mode)),
            min_strength=max(room.min_strength, self._context.min_strength),
        )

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

    def all_members(self) -> list[str]:
        return self._store.column("SELECT DISTINCT user_id FROM members")

    def apply_sync(self, room_id: str, events: list[Any], *, is_filtered: bool, has_gap: bool) -> None:
        """A filter can leave members out, so only an unfiltered sync is taken for the whole state."""
        state = _state_events(events)
        if is_filtered and has_gap:
            self.distrust_members(room_id)
        if state:
            self._apply(room_id, state, is_whole=not is_filtered and any(e.type == _CREATE for e in state))
        if state and room_id in self._ahead_of_sync:
            self.distrust_members(room_id)

    def finish_sync(self) -> None:
        self._ahead_of_sync.clear()

    def note_own_change(self, room_id: str) -> None:
        """The next send must respect our own kick or policy, even if no sync has shown it yet."""
        self._ahead_of_sync.add(room_id)
        self.distrust_members(room_id)

    def leave(self, room_id: str) -> None:
        """The policy stays, in case we come back."""
        self._store.run("DELETE FROM members WHERE room_id = ?", room_id)
        self.distrust_members(room_id)

    def distrust_members(self, room_id: str | None) -> None:
        """Have the next send fetch the state of this room, or of any room."""
        self._checked_plain -= {room_id} if room_id else set(self._checked_plain)
        self._store.run(
            "UPDATE rooms SET loaded = 0, changes = changes + 1 WHERE room_id = coalesce(?, room_id)", room_id
        )

    def distrust_rooms_of(self, user_ids: Iterable[str]) -> None:
        for room_id in self._store.column(
            f"SELECT DISTINCT room_id FROM members WHERE user_id IN {LIST}", as_list(user_ids)
        ):
            self.distrust_members(room_id)

    def load(self, room_id: str) -> Flow[None]:
        """Fetch the state. It is dropped if a sync brought news meanwhile, since it may be the older."""
        changes = self.get(room_id).changes
        events = yield from call("GET", client_path("rooms", room_id, "state"), None, list[Any])
        self._ahead_of_sync.add(room_id)
        if self.get(room_id).changes == changes:
            with self._store.transaction():
                self._apply(room_id, _state_events(events), is_whole=True)

    def needs_encryption(self, room_id: str) -> Flow[bool]:
        """Before the first plaintext goes out, ask the server, unless we have seen the whole state."""
        room = self.get(room_id)
        if not (room.encrypted or room.loaded or room_id in self._checked_plain):
            yield from self._fetch_encryption(room_id)
            self._checked_plain.add(room_id)
            room = self.get(room_id)
        if not room.encrypted and room.mode >= REQUIRED:
            raise PolicyError(f"Room {room_id} is not encrypted, and min_mode is {MODES[room.mode]!r}")
        return bool(room.encrypted)

    def set_policy(self, room_id: str, mode: str, min_kem: str | None) -> Flow[str]:
        """Returns the id of the state event."""
        content = yield from self._fetch_encryption(room_id)
        latched = self._store.run("SELECT mode, min_strength FROM rooms WHERE room_id = ?", room_id)
        old_mode, old_strength = latched[0] if latched else (0, 0)
        new_strength = strength(SUITES[min_kem]) if min_kem else old_strength
        if MODES.index(mode) < old_mode or new_strength < old_strength:
            current = write_policy(MODES[old_mode], old_strength)
            raise PolicyError(f"A room's policy only tightens, and that of {room_id} is {current}")
        content = {"algorithm": wire.MEGOLM, **content, wire.POLICY_FIELD: write_policy(mode, new_strength)}
        sent = yield from call("PUT", client_path("rooms", room_id, "state", _ENCRYPTION, ""), content, _Sent)
        self.latch(room_id, content)
        return sent.event_id

    def _fetch_encryption(self, room_id: str) -> Flow[dict[str, Any]]:
        try:
            content = yield from call(
                "GET", client_path("rooms", room_id, "state", _ENCRYPTION, ""), None, dict[str, Any]
            )
        except RequestFailed as error:
            if error.errcode == "M_NOT_FOUND":
                return {}
            raise
        self.latch(room_id, content)
        return content

    def latch(self, room_id: str, content: dict[str, Any]) -> None:
        """Apply `m.room.encryption`. Nothing loosens, and an emptied event changes nothing."""
        policy = read_policy(content)
        with self._store.transaction():
            self._store.run("INSERT OR IGNORE INTO rooms (room_id) VALUES (?)", room_id)
            # Members are tracked only from here on.
            self._store.run("UPDATE rooms SET encrypted = 1, loaded = 0 WHERE room_id = ? AND NOT encrypted", room_id)
            if content:
                self._store.run(
                    """UPDATE rooms SET mode = max(mode, ?), min_strength = max(min_strength, ?), unknown_policy = ?,
                       rotation_messages = ?, rotation_period = ? WHERE room_id = ?""",
                    *policy,
                    _positive(content.get("rotation_period_msgs"), limits.MAX_ROTATION_MESSAGES),
                    _positive(content.get("rotation_period_ms"), limits.EPOCH_LIFETIME),
                    room_id,
                )

    def _apply(self, room_id: str, events: list[_Event], *, is_whole: bool) -> None:
        self._store.run(
            "INSERT INTO rooms (room_id, changes) VALUES (?, 1) ON CONFLICT DO UPDATE SET changes = changes + 1",
            room_id,
        )
        memberships = {}
        if is_whole:
            memberships = dict.fromkeys(
                self._store.column("SELECT user_id FROM members WHERE room_id = ?", room_id), "leave"
            )
        for event in events:
            if event.type == _ENCRYPTION and not event.state_key:
                self.latch(room_id, event.content)
            elif event.type == _VISIBILITY and not event.state_key:
                invitees_read = event.content.get("history_visibility") in ("invited", "shared", "world_readable")
                self._store.run("UPDATE rooms SET invitees_read = ? WHERE room_id = ?", invitees_read, room_id)
            elif event.type == _MEMBER:
                memberships[event.state_key] = str(event.content.get("membership"))
                if event.state_key == self._context.me.user_id:
                    self._note_arrival(room_id, event)
        if self.get(room_id).encrypted:
            self._set_members(room_id, memberships)
        if is_whole:
            self._store.run("UPDATE rooms SET loaded = 1 WHERE room_id = ?", room_id)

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

    def _note_arrival(self, room_id: str, event: _Event) -> None:
        """Nothing sent before we first came into the room was encrypted for us."""
        match event.source:
            case {"unsigned": {"prev_content": {"membership": _}}}:
                return
        if event.content.get("membership") in _READERS:
            since = _positive(event.source.get("origin_server_ts"), self._context.now()) or 0
            self._store.run("UPDATE rooms SET member_since = ? WHERE room_id = ? AND NOT member_since", since, room_id)


def _positive(value: object, most: int) -> int | None:
    return min(max(value, 1), most) if isinstance(value, int) else None


def _state_events(events: list[Any]) -> list[_Event]:
    """The state events that bear on encryption. One with unusable content counts as emptied."""
    found = []
    for event in events:
        match event:
            case {"type": str(kind), "state_key": str(key)} if kind in (_ENCRYPTION, _MEMBER, _VISIBILITY, _CREATE):
                content = event.get("content")
                if wire.is_name(key):
                    found.append(_Event(kind, key, content if isinstance(content, dict) else {}, event))
    return found
