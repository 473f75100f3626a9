"""A careless application: it filters its syncs, and may forget its token when it restarts."""

import json
from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field

from pqmatrix import Unreadable
from pqmatrix._machine.base.sync_body import events_of
from pqmatrix._machine.base.wire import POLICY_FIELD
from pqmatrix_loadtest.driving import encrypted_events, rooms_of
from simulation.ledger import Tap
from simulation.scheduler import Scheduler
from support.actors import Actor

ENCRYPTION = "m.room.encryption"
UNENCRYPTED, PREFERRED, REQUIRED, AUTHENTICATED = range(4)
_LAZY = {"lazy_load_members": True}
_MESSAGES = {"types": ["m.room.encrypted", "m.room.message"]}
# Each is the `room` of a filter.
FILTERS = {
    "short timelines": {"timeline": {"limit": 2}},
    "lazy members": {"state": _LAZY, "timeline": {"limit": 2}},
    "messages only": {"state": _LAZY, "timeline": _MESSAGES},
    "no state": {"state": {"not_types": ["*"]}, "timeline": {"limit": 3}},
    "rooms left out": {"not_rooms": ["!preferred", "!authenticated"]},
}


def mode_of(event):
    if event is None:
        return UNENCRYPTED
    mode = event["content"].get(POLICY_FIELD, {}).get("mode")
    return {None: PREFERRED, "required": REQUIRED, "authenticated": AUTHENTICATED}[mode]


def authentications(server, room_id):
    """The events that made a room authenticated."""
    events = (event for _, event in server.rooms[room_id] if event["type"] == ENCRYPTION)
    return [event for event in events if mode_of(event) == AUTHENTICATED]


@dataclass
class Record:
    """What a device has been through. It goes back in time with the store."""

    # How many syncs showed each ciphertext in each room, and how many handed it over decrypted.
    shown: Counter = field(default_factory=Counter)
    reads: Counter = field(default_factory=Counter)
    # The rooms that were authenticated at one of its syncs, and what syncs showed of a room only after that.
    closed_rooms: set = field(default_factory=set)
    shown_late: set = field(default_factory=set)
    # The id and date of the event as which each ciphertext was first read.
    carriers: dict = field(default_factory=dict)
    # What a sync decrypted before it knew the room to be authenticated, even if that sync then failed.
    opened_early: set = field(default_factory=set)
    # When a sync first showed it an event, and so the server's time.
    dated_at: int | None = None
    # The strictest policy that a sync showed for each room.
    modes: Counter = field(default_factory=Counter)
    # The room and epoch of each rekey that it has heard of.
    rekeys: set = field(default_factory=set)
    # The first master key that it saw pinned for each user, and the devices whose revocation it has been shown.
    pins: dict = field(default_factory=dict)
    revoked: set = field(default_factory=set)


class Application(Actor):
    def __init__(self, network, oracle, user_id, device_id, settings=None, skew=0, dice=None):
        """With `dice`, its flows run in a random order. Without, each job runs to its end as it starts."""
        self.oracle, self.totals, self.record = oracle, network.totals, Record()
        super().__init__(network.home(user_id), user_id, device_id, settings, skew=skew)
        self.tap = self.parts.context.keyring = Tap(self.parts.context.keyring, network.ledger)
        self.filter_name = self.sync_filter = self.token = None
        self.stores_token = True
        # The server's position when this process last synced, and when it last did so with nothing hidden or old.
        self.synced_at, self.fully_synced_at = None, 0
        self.compared = {self.address}  # the devices whose fingerprints its user has compared
        # The master keys that its user has verified or accepted here, and whether it was given the recovery key.
        self.verified, self.accepted, self.holds_own_keys = set(), set(), False
        self.trust = self.parts.context.settings.trust
        self.first_skew, self.skews = skew, {skew}
        self.scheduler = dice and Scheduler(dice, self.totals, self.exchange, lambda: self.after_pause())
        self.after_pause = lambda: None

    def run(self, flow):
        return self.scheduler.run(flow) if self.scheduler else super().run(flow)

    def finish_jobs(self):
        if self.scheduler:
            self.scheduler.drain()

    def use_filter(self, name, *, by_id=False):
        self.filter_name, self.sync_filter = name, name and json.dumps({"room": FILTERS[name]})
        if name and by_id:
            self.sync_filter = str(len(self.server.filters))
            self.server.filters.append({"room": FILTERS[name]})

    def receive(self):
        body, rest = self._apply_sync()
        self.run(rest)
        events = list(encrypted_events(body))
        results = zip(events, self.machine.decrypt(events, live=True), strict=True)
        read = [(*event, result) for event, result in results if not isinstance(result, Unreadable)]
        read += (late := self.machine.late_events(1000))
        early = (event for room_id, event, _ in read if self.record.modes[room_id] < AUTHENTICATED)
        self.record.opened_early.update(event["content"]["ciphertext"] for event in early)
        # The application's record of what it read is taken to commit with the sync token.
        self.machine.finish_sync(body["next_batch"], late)
        self.token = body["next_batch"]
        self._note_shown([(room_id, event["content"]["ciphertext"]) for room_id, event in events])
        for room_id, event, result in read:
            self.record.reads[room_id, event["content"]["ciphertext"]] += 1
            self.oracle.check_read(self, room_id, event, result)

    def _note_shown(self, names):
        record = self.record
        record.shown_late.update(name for name in names if name[0] in record.closed_rooms and not record.shown[name])
        record.shown.update(names)
        record.closed_rooms.update(room_id for room_id in self.server.rooms if authentications(self.server, room_id))

    def _apply_sync(self):
        body = self.server.sync(self.address, self.token, self.sync_filter)
        self.tap.announced.clear()
        rest = self.machine.receive_sync(body, self.token, self.sync_filter or "")
        self.record.rekeys.update(self.tap.announced)
        self.synced_at = self.server.position
        if not (self.sync_filter or self.server.was_cached):
            self.fully_synced_at = self.synced_at
        self.totals["cached syncs"] += self.server.was_cached
        self.totals[f"syncs with {self.filter_name or 'no filter'}"] += 1
        for room_id, room in rooms_of(body):
            if room["timeline"]["events"] and self.record.dated_at is None:
                self.record.dated_at = self.server.now
            self.totals["gaps"] += room["timeline"]["limited"]
            modes = [mode_of(event) for event in events_of(room) if event["type"] == ENCRYPTION]
            self.record.modes[room_id] = max([self.record.modes[room_id], *modes])
        return body, rest

    def read_history(self, room_id, event):
        result = self.decrypt_source(room_id, event)
        if not isinstance(result, Unreadable):
            self.oracle.check_read(self, room_id, event, result)
        return result

    def restart(self):
        if self.scheduler:
            self.scheduler.stop()
        super().restart()
        self.token = self.machine.bookmarks.sync_token if self.stores_token else None
        self.synced_at = None
        self.totals["restarts without a token"] += not self.stores_token

    def back_up(self):
        return *super().back_up(), deepcopy(self.record)

    def restore(self, backup):
        self.record = deepcopy(backup[-1])
        if self.scheduler:
            self.scheduler.stop()
        super().restore(backup)
