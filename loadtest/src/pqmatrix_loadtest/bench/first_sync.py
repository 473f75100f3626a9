"""The first sync of a new device whose account is in many encrypted rooms."""

import time
from collections import defaultdict
from contextlib import AsyncExitStack

import nio

from .busy_account import BusyAccount, busy_account
from .client_meter import metering
from .live import CLIENTS, OURS, STOCK, log_in, ok
from .measure import check, medians
from .options import Options
from .report import Row, Table, Target
from .stub import Stub, new_device, new_user, run_on_stub


def run(options: Options) -> list[Table]:
    return run_on_stub(measure, options)


async def measure(stub: Stub, options: Options) -> list[Table]:
    sizes = sorted(set(options.sync_rooms))
    rows: dict[tuple[int, str], Row] = {}
    for size in sizes:
        user_id = new_user()
        account = busy_account(user_id, size)
        await stub.prepare_first_sync(user_id, account.rooms)
        samples = defaultdict(list)
        for _ in range(options.rounds):
            for kind in CLIENTS:
                samples[kind].append(await _first_sync(stub, kind, user_id, account))
        for kind, runs in samples.items():
            rows[size, kind] = Row({"rooms": size, "client": kind}, medians(runs), rows.get((size, STOCK)))
    ratio = rows[sizes[-1], OURS].ratio("time_ms")
    target = Target(f"First sync with {sizes[-1]:,} rooms, time over stock nio", ratio, 1)
    notes = ["Sync ends when `sync()` returns, and time when its upkeep is done too. The server is a stub."]
    return [Table("first_sync", "The first sync of a new device", list(rows.values()), notes, [target])]


async def _first_sync(stub: Stub, kind: str, user_id: str, account: BusyAccount) -> dict[str, float]:
    device, folder = new_device(user_id), stub.new_folder()
    heard: list[nio.Event] = []
    async with AsyncExitStack() as stack:
        client = log_in(CLIENTS[kind], stub.url, device, folder)
        stack.push_async_callback(client.close)
        client.add_event_callback(lambda _, event: heard.append(event), nio.MegolmEvent)
        ok(await client.keys_upload())
        async with metering(client) as cost:
            start = time.perf_counter()
            response = ok(await client.sync())
            sync_ms = (time.perf_counter() - start) * 1000
        known = {room_id: set(room.users) for room_id, room in client.rooms.items() if room.encrypted}
        check(known == account.members, f"{kind} does not know every encrypted room and its members")
        check(len(heard) == account.messages, f"{kind} passed on {len(heard)} of {account.messages} messages")

    restarted = log_in(CLIENTS[kind], stub.url, device, folder)
    stored = set(restarted.encrypted_rooms)
    await restarted.close()
    check(stored == account.members.keys(), f"{kind} did not store every encrypted room")
    return {
        "time_ms": cost["time_ms"],
        "sync_ms": sync_ms,
        "cpu_ms": cost["cpu_ms"],
        "requests": cost["requests"],
        "response_bytes": response.transport_response.content_length,
    }
