"""Takes a census of a Synapse from its database. It reads counts, and no message or key."""

import bisect
import time
from collections import Counter

from ..database import Database
from ..errors import CommandError
from ..load.workload import Workload
from .census import Census, Rooms, speaking_devices

WINDOW_DAYS = 28
_DAY_MS = 86_400_000
# A cross-signing key is a hidden device. Synapse notes `last_seen` only some seconds after a device's first request.
_DEVICES = """SELECT user_id, count(*) AS devices FROM devices JOIN e2e_device_keys_json USING (user_id, device_id)
    WHERE NOT hidden AND coalesce(last_seen, ts_added_ms) >= ? GROUP BY user_id"""
# Synapse's index on timestamps is by room, so the window is found by its place in the stream.
_RECENT = "stream_ordering >= ?"
_MEMBERS = f"""SELECT room_id, count(own.devices), coalesce(sum(own.devices), 0),
    sum(CASE WHEN users.name IS NULL THEN 1 ELSE 0 END)
    FROM current_state_events LEFT JOIN ({_DEVICES}) AS own ON own.user_id = state_key
    LEFT JOIN users ON users.name = state_key
    WHERE type = 'm.room.member' AND membership = 'join' AND room_id IN (
        SELECT room_id FROM current_state_events WHERE type = 'm.room.encryption' AND state_key = ''
    ) GROUP BY room_id"""
_MESSAGES = f"""SELECT room_id, count(*), count(DISTINCT sender) FROM events
    WHERE {_RECENT} AND type = 'm.room.encrypted' GROUP BY room_id"""
_LEAVES = f"""SELECT events.room_id, count(*) FROM events JOIN room_memberships USING (event_id)
    WHERE {_RECENT} AND membership IN ('leave', 'ban') GROUP BY events.room_id"""


def survey(database: Database, workload: Workload) -> tuple[Census, float]:
    """Also returns the days that the rates are from: WINDOW_DAYS, or a younger server's age, and one at least."""
    now = int(time.time() * 1000)
    since = now - WINDOW_DAYS * _DAY_MS
    [(users, devices)] = database.sql(f"SELECT count(*), sum(devices) FROM ({_DEVICES}) AS own", since)
    if not users:
        raise CommandError(f"No device with encryption keys has used this server in the last {WINDOW_DAYS} days")
    start, first_ms = _start_of_window(database, since)
    days, devices = max(1, (now - max(since, first_ms)) / _DAY_MS), int(devices)
    talk = {room_id: counts for room_id, *counts in database.sql(_MESSAGES, start)}
    leaves = dict(database.sql(_LEAVES, start))
    alike: Counter[Rooms] = Counter()
    for room_id, local, local_devices, remote in database.sql(_MEMBERS, since):
        if local and room_id in talk:
            messages, senders = talk[room_id]
            # Members on other servers are taken to have as many devices as ours. Joins are taken to match leaves,
            # since Synapse records each change of a name or picture as a join too.
            size = int(local_devices) + int(remote) * devices / users
            speakers = min(size, messages, senders * speaking_devices(devices / users, workload))
            changes = leaves.get(room_id, 0) / days
            alike[Rooms(1, local + int(remote), size, speakers, messages / days, changes, changes)] += 1
    kinds = [kind._replace(rooms=count) for kind, count in alike.items()]
    return Census(users, devices, 1 - workload.offline_share, kinds), days


def _start_of_window(database: Database, since: int) -> tuple[int, int]:
    """The place in the stream of the first event since then, and the time of the server's very first event."""
    after = "SELECT received_ts FROM events WHERE stream_ordering >= ? ORDER BY stream_ordering LIMIT 1"
    [(last,)] = database.sql("SELECT max(stream_ordering) FROM events")
    if not last or last < 1:
        return 1, since

    def received(place: int) -> int:
        return int(database.sql(after, place)[0][0] or 0)

    # Backfilled history has places below 1.
    return 1 + bisect.bisect_left(range(1, last + 1), since, key=received), received(1)
