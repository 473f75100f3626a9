"""Room events decrypted a second, from a sync response to the application's callback."""

import secrets
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import msgspec
import nio
from aiohttp import web
from unpaddedbase64 import decode_base64

from .bare_megolm import time_decryption
from .client_meter import metering
from .live import CLIENTS, OURS, STOCK, Live, is_post_quantum, ok, run_live, settle, share_new_key, text
from .measure import check, medians
from .options import Options
from .report import Row, Table, Target

# The default rotation period, and the most that Synapse puts in a timeline.
_BATCH = 100
_BODY = "Shall we meet at noon tomorrow?"
_BARE = "vodozemac, bare"


def run(options: Options) -> list[Table]:
    return run_live(measure, options)


async def measure(live: Live, options: Options) -> list[Table]:
    sizes = [min(_BATCH, options.events - start) for start in range(0, options.events, _BATCH)]
    readers = {kind: await _prepare(live, kind, sizes * options.rounds) for kind in CLIENTS}
    length = _ciphertext_bytes(readers[OURS][1][0])
    samples = defaultdict(list)
    for _ in range(options.rounds):
        for kind, (reader, responses) in readers.items():
            heard, cost = await _read(reader, responses, len(sizes))
            check(len(heard) == options.events, f"{kind} read {len(heard)} of {options.events} events")
            check(all(event.decrypted and event.body == _BODY for event in heard), f"{kind} misread an event")
            check(kind == STOCK or all(is_post_quantum(reader, e) for e in heard), "the room is not post-quantum")
            samples[kind].append(_rates(cost, options.events))
        samples[_BARE].append(_rates(time_decryption(sizes, length), options.events))
    stock = Row({"client": STOCK, "events": options.events}, medians(samples[STOCK]))
    ours = Row({"client": OURS, "events": options.events}, medians(samples[OURS]), stock)
    bare = Row({"client": _BARE, "events": options.events}, medians(samples[_BARE]), stock)
    target = Target("Room events decrypted a second, over stock nio", ours.ratio("events_per_second"), 4, at_least=True)
    notes = [
        f"Each sync has up to {_BATCH} events under a key of their own, and comes from a stub on loopback.",
        f"Bare vodozemac only decrypts messages as long as pqmatrix's, {length} bytes, on one thread.",
    ]
    return [Table("decrypt", "Decrypting room events through the client", [stock, ours, bare], notes, [target])]


def _rates(cost: dict[str, float], events: int) -> dict[str, float]:
    return {"events_per_second": events / cost["time_ms"] * 1000, "cpu_per_event_us": cost["cpu_ms"] / events * 1000}


def _ciphertext_bytes(response: bytes) -> int:
    """The length of the first Megolm message in a sync response."""
    [room] = msgspec.json.decode(response)["rooms"]["join"].values()
    return len(decode_base64(room["timeline"]["events"][0]["content"]["ciphertext"]))


async def _prepare(live: Live, kind: str, sizes: list[int]) -> tuple[nio.AsyncClient, deque[bytes]]:
    """A reader that got its keys through Synapse, and a sync response for each size."""
    sender, reader = await live.client(kind), await live.client(kind)
    room_id = await live.room(sender, reader)
    timelines = []
    for size in sizes:
        await share_new_key(sender, room_id)
        await settle(sender)
        timelines.append([_event(sender, room_id) for _ in range(size)])
        ok(await reader.sync())
    # Synapse's own answer, for the key counts that every sync carries.
    idle = await ok(await reader.sync()).transport_response.json()
    await settle(sender, reader)
    rooms = ({"join": {room_id: {"timeline": {"events": events, "limited": False}}}} for events in timelines)
    return reader, deque(msgspec.json.encode(idle | {"next_batch": f"s{n}", "rooms": r}) for n, r in enumerate(rooms))


def _event(sender: nio.AsyncClient, room_id: str) -> dict[str, Any]:
    kind, content = sender.encrypt(room_id, "m.room.message", text(_BODY))
    return {
        "type": kind,
        "content": content,
        "sender": sender.user_id,
        "event_id": f"${secrets.token_urlsafe(32)}",
        "origin_server_ts": int(time.time() * 1000),
        "unsigned": {"age": 10, "membership": "join"},
    }


async def _read(reader: nio.AsyncClient, responses: deque[bytes], syncs: int) -> tuple[list[Any], dict[str, float]]:
    heard: list[Any] = []
    reader.event_callbacks.clear()
    reader.add_event_callback(lambda _, event: heard.append(event), nio.RoomMessageText)
    async with _stub(responses) as reader.homeserver, metering(reader) as cost:
        for _ in range(syncs):
            ok(await reader.sync())
    return heard, cost


@asynccontextmanager
async def _stub(responses: deque[bytes]) -> AsyncIterator[str]:
    async def sync(_: web.Request) -> web.Response:
        return web.Response(body=responses.popleft(), content_type="application/json")

    application = web.Application()
    application.router.add_get("/_matrix/client/{version}/sync", sync)
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
