"""Sharing a room key with many devices on a real Synapse: pqmatrix's client beside stock nio."""

from collections import defaultdict

import nio

from .client_meter import metering
from .live import CLIENTS, OURS, STOCK, Live, is_post_quantum, ok, run_live, say, settle, share_new_key
from .measure import check, medians
from .options import Options
from .report import Row, Table, Target


def run(options: Options) -> list[Table]:
    return run_live(measure, options)


async def measure(live: Live, options: Options) -> list[Table]:
    size = options.share_devices
    crowd = await live.crowd(size - 1)
    rooms = {}
    for kind in CLIENTS:
        sender, reader = await live.client(kind), await live.client(kind)
        rooms[kind] = sender, reader, await live.room(sender, reader, crowd=crowd)

    samples: dict[tuple[str, str], list[dict[str, float]]] = defaultdict(list)
    for turn in ["first"] + ["later"] * options.rounds:
        for kind, (sender, reader, room_id) in rooms.items():
            async with metering(sender) as cost:
                served = await share_new_key(sender, room_id)
            check(served == size, f"{kind} shared a key with {served} of {size} devices")
            samples[turn, kind].append(cost | {"sent_per_device_bytes": cost["sent_bytes"] / size})
            await say(sender, room_id, turn)
            await settle(sender)
            event = ok(await reader.sync()).rooms.join[room_id].timeline.events[-1]
            check(isinstance(event, nio.RoomMessageText) and event.decrypted, f"{kind}'s reader cannot read")
            check(kind == STOCK or is_post_quantum(reader, event), "the room is not post-quantum")
            await settle(reader)

    rows: dict[tuple[str, str], Row] = {}
    for (turn, kind), runs in samples.items():
        values = medians(runs) | {"stall_ms": max(run["stall_ms"] for run in runs)}
        rows[turn, kind] = Row({"devices": size, "share": turn, "client": kind}, values, rows.get((turn, STOCK)))
    first, later = rows["first", OURS], rows["later", OURS]
    stall = max(first.values["stall_ms"], later.values["stall_ms"])
    targets = [
        Target("PARTIAL rekey, bytes for each device, over stock nio", later.ratio("sent_bytes"), 0.55),
        Target(f"First share with {size} devices, speed over stock nio", 1 / first.ratio("time_ms"), 6, at_least=True),
        Target(f"Later share with {size} devices, speed over stock nio", 1 / later.ratio("time_ms"), 12, at_least=True),
        Target(f"Longest event-loop stall in sharing with {size} devices", stall, 50, unit="ms"),
    ]
    notes = [f"{live.note} Time includes the server's share, and CPU does not. A later share is a PARTIAL rekey."]
    return [Table("share", "Sharing a room key", list(rows.values()), notes, targets)]
