"""From `room_send` to the callback of a reader that is long-polling a real Synapse."""

import asyncio
import random
import statistics
import time

import nio

from .live import OURS, STOCK, Live, is_post_quantum, run_live, say
from .measure import BenchError, check
from .options import Options
from .report import Row, Table, Target

_PLAIN, _POST_QUANTUM = "unencrypted", "post-quantum"
_ARMS = ((OURS, _PLAIN), (OURS, _POST_QUANTUM), (STOCK, _PLAIN), (STOCK, "encrypted"))
# These carry the handshake and fill the server's caches.
_WARM_UP = 2
# Seconds for the last reader to be waiting on the server again.
_PAUSE = 0.03
_TIMEOUT = 30


def run(options: Options) -> list[Table]:
    return run_live(measure, options)


async def measure(live: Live, options: Options) -> list[Table]:
    pairs = []
    for kind, room in _ARMS:
        sender, reader = await live.client(kind), await live.client(kind)
        pairs.append(_Pair(sender, reader, await live.room(sender, reader, encrypted=room != _PLAIN), room))
    polls = [asyncio.create_task(pair.reader.sync_forever(timeout=_TIMEOUT * 1000)) for pair in pairs]
    order = random.Random(0)
    try:
        for _ in range(_WARM_UP + options.samples):
            for pair in order.sample(pairs, len(pairs)):
                await asyncio.sleep(_PAUSE)
                await pair.sample()
    finally:
        for poll in polls:
            poll.cancel()
        await asyncio.gather(*polls, return_exceptions=True)

    rows: dict[tuple[str, str], Row] = {}
    for (kind, room), pair in zip(_ARMS, pairs, strict=True):
        times = sorted(pair.times_ms[_WARM_UP:])
        values = {"median_ms": statistics.median(times), "p90_ms": times[len(times) * 9 // 10]}
        rows[kind, room] = Row({"client": kind, "room": room}, values, rows.get((kind, _PLAIN)))
    ratio = rows[OURS, _POST_QUANTUM].ratio("median_ms")
    target = Target("Send-to-read latency, over an unencrypted room", ratio, 1.05)
    notes = [f"{live.note} Each row has {options.samples} messages, sent in shuffled turns."]
    return [Table("latency", "Send-to-read latency", list(rows.values()), notes, [target])]


class _Pair:
    def __init__(self, sender: nio.AsyncClient, reader: nio.AsyncClient, room_id: str, room: str) -> None:
        self._sender, self.reader, self._room_id, self._room = sender, reader, room_id, room
        self.times_ms: list[float] = []
        self._heard: asyncio.Queue[tuple[float, nio.Event]] = asyncio.Queue()
        reader.add_event_callback(lambda _, e: self._heard.put_nowait((time.perf_counter(), e)), nio.RoomMessageText)

    async def sample(self) -> None:
        body = f"This is message number {len(self.times_ms)}"
        start = time.perf_counter()
        await say(self._sender, self._room_id, body)
        try:
            end, event = await asyncio.wait_for(self._heard.get(), _TIMEOUT)
        except TimeoutError:
            raise BenchError(f"a message in the {self._room} room was never read") from None
        check(event.source["content"]["body"] == body, "another message arrived")
        protection = event.decrypted, is_post_quantum(self.reader, event)
        check(protection == (self._room != _PLAIN, self._room == _POST_QUANTUM), f"the room is not {self._room}")
        self.times_ms.append((end - start) * 1000)
