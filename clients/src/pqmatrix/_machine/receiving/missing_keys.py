"""Events that we cannot read yet: why, whom to ask, and the list of those that wait for their key."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..._core import megolm_index
from ..._types import Unreadable
from ..base import limits, wire
from ..base.encrypted_event import EncryptedEvent
from ..base.wire import Subject
from ..context import Part
from ..identities.devices import Devices
from ..rooms.state import Rooms
from ..store.database import LIST, as_list
from ..store.outgoing_requests import Wants


@dataclass
class MissingKeys(Part):
    _devices: Devices
    _rooms: Rooms
    _wants: Wants

    def reason(self, room_id: str, event: EncryptedEvent) -> Unreadable:
        """Why no key that we hold opens the event."""
        if self._is_withheld(room_id, event):
            return Unreadable.WITHHELD
        room = self._rooms.get(room_id)
        if event.origin_server_ts < room.member_since:
            return Unreadable.BEFORE_JOIN
        if room.encrypted and event.origin_server_ts < self._store.get("created"):
            return Unreadable.BEFORE_LOGIN
        index = megolm_index(event.content.ciphertext)
        is_refused = self._wants.was_refused(room_id, event.content.session_id, event.sender, index)
        return Unreadable.WITHHELD if is_refused else Unreadable.NO_KEY

    def want(self, room_id: str, event: EncryptedEvent) -> None:
        """Ask whoever can have the key: its sender, or only our own devices if it is older than this one."""
        is_ours = event.origin_server_ts >= self._rooms.get(room_id).member_since
        if is_ours and wire.is_name(room_id, wire.RoomId):
            # Our clock may have dated this device, and be a time zone away from the server's.
            ask_sender = event.origin_server_ts >= self._store.get("created") - limits.DAY
            if ask_sender or self._devices.own_verified():
                self._add_want(room_id, event, ask_sender=ask_sender)

    def want_now(self, room_id: str, event: EncryptedEvent) -> None:
        self._add_want(room_id, event, at_once=True)

    def note_found(self, room_id: str, event: EncryptedEvent, first_index: int) -> None:
        """A key has opened this event, so it is real and opens all from its first index on."""
        wants = self._wants.find(Subject.SESSION, room_id, event.content.session_id)
        if found := [want for want in wants if want.user_id == event.sender and want.latest >= first_index]:
            self._wants.remove(found)

    def ask_newly_verified_devices(self) -> None:
        """One of our own devices that has just been verified can have every key that we lack."""
        verified, before = {d.id for d in self._devices.own_verified()}, self._store.get("own_verified", "[]")
        if verified == set(json.loads(before)):
            return
        with self._store.transaction():
            self._store.set(own_verified=as_list(verified))
            if verified.difference(json.loads(before)):
                self._wants.reopen_sessions()
                for room_id, source in self._store.run("SELECT room_id, event FROM waiting"):
                    self.want(room_id, wire.parse(json.loads(source), EncryptedEvent))

    def wait(self, room_id: str, event: EncryptedEvent, source: dict[str, Any]) -> None:
        self._store.run(
            "INSERT INTO waiting VALUES (?, ?, ?, 0, ?, ?) ON CONFLICT DO UPDATE SET ready = 0",
            *(event.event_id, room_id, event.content.session_id, self._context.now(), json.dumps(source)),
        )

    def is_waiting(self, room_id: str, event: EncryptedEvent) -> bool:
        sql = "SELECT event FROM waiting WHERE event_id = ? AND room_id = ?"
        source = self._store.value(sql, event.event_id, room_id)
        return source is not None and wire.parse(json.loads(source), EncryptedEvent) == event

    def ready(self, but: Iterable[str], limit: int) -> list[tuple[str, dict[str, Any]]]:
        sql = f"SELECT room_id, event FROM waiting WHERE ready AND event_id NOT IN {LIST} ORDER BY rowid LIMIT ?"
        return [(room_id, json.loads(event)) for room_id, event in self._store.run(sql, as_list(but), limit)]

    def forget(self, room_id: str, event_id: str) -> None:
        with self._store.transaction(durable=False):
            self._store.run("DELETE FROM waiting WHERE event_id = ? AND room_id = ?", event_id, room_id)

    def _is_withheld(self, room_id: str, event: EncryptedEvent) -> bool:
        sql = "SELECT 1 FROM withheld_received WHERE (session_id, room_id, sender) = (?, ?, ?)"
        return bool(self._store.run(sql, event.content.session_id, room_id, event.sender))

    def _add_want(self, room_id: str, event: EncryptedEvent, *, ask_sender: bool = True, at_once: bool = False) -> None:
        content = event.content
        # A withheld notice may be forged, so we still ask, but not again for each message.
        latest = 0 if self._is_withheld(room_id, event) and not at_once else megolm_index(content.ciphertext)
        # If only its PSK is missing, the request for that goes first.
        is_sealed = self._store.run("SELECT 1 FROM sealed_keys WHERE session_id = ?", content.session_id)
        self._wants.add(
            Subject.SESSION,
            room_id,
            content.session_id,
            event.sender,
            content.device_id or content.sender_key,
            pq_only=content.marker is not None,
            delay=limits.ASK_DELAYS[1] if is_sealed else 0,
            latest=latest,
            ask_sender=ask_sender,
            at_once=at_once,
        )
