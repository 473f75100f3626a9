"""One-time keys claimed a second on a real Synapse: the module's ML-KEM keys beside stock Curve25519 keys."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import aiohttp
import msgspec

from pqmatrix._machine import MODULE_PREFIX
from pqmatrix._machine.base import limits, wire
from pqmatrix._machine.base.flows import client_path

from ..homeserver import Account
from .live import Live, run_live
from .measure import check, medians
from .options import Options
from .report import Row, Table, Target

_IN_FLIGHT = 8
# Each pass takes one key of every device. Two more warm the server up, and all must fit in a new device's pool.
_PASSES = (limits.POOL_START - 2) // 2


class _Route(NamedTuple):
    name: str
    path: str
    content_type: str
    encode: Callable[[Sequence[Account]], bytes]
    keys_left_sql: str


def _stock_body(devices: Sequence[Account]) -> bytes:
    wanted: dict[str, dict[str, str]] = defaultdict(dict)
    for device in devices:
        wanted[device.user_id][device.device_id] = wire.OLM_KEY_ALGORITHM
    return msgspec.json.encode({"one_time_keys": wanted})


_STOCK = _Route(
    "stock /keys/claim",
    client_path("keys", "claim"),
    "application/json",
    _stock_body,
    "SELECT COUNT(*) FROM e2e_one_time_keys_json",
)
_MODULE = _Route(
    "module",
    MODULE_PREFIX + "keys/claim",
    "application/msgpack",
    lambda devices: wire.encode({"devices": [(device.user_id, device.device_id) for device in devices]}),
    "SELECT COALESCE(SUM(remaining), 0) FROM pqmatrix_one_time_keys",
)


def run(options: Options) -> list[Table]:
    return run_live(measure, options)


async def measure(live: Live, options: Options) -> list[Table]:
    crowd = await live.crowd(options.claim_devices)
    headers = {"Authorization": f"Bearer {live.account().access_token}"}
    rows, targets = [], []
    async with aiohttp.ClientSession(live.server.url, headers=headers) as session:
        for manner, batches, goal in (("singly", [[device] for device in crowd], 2), ("in bulk", [crowd], 5)):
            samples = defaultdict(list)
            for _ in range(1 + _PASSES):
                for route in (_STOCK, _MODULE):
                    samples[route].append(await _claim(live, session, route, batches))
            labels: dict[str, str | int] = {"claims": manner, "devices in a request": len(batches[0])}
            stock = Row(labels | {"route": _STOCK.name}, medians(samples[_STOCK][1:]))
            ours = Row(labels | {"route": _MODULE.name}, medians(samples[_MODULE][1:]), stock)
            rows += [stock, ours]
            ratio = ours.ratio("claims_per_second")
            targets.append(Target(f"Module claims a second {manner}, over stock", ratio, goal, at_least=True))
    notes = [f"{live.note} Single claims go {_IN_FLIGHT} at a time, and bulk claims one request at a time."]
    return [Table("claims", "Claiming one-time keys", rows, notes, targets)]


async def _claim(
    live: Live, session: aiohttp.ClientSession, route: _Route, batches: Sequence[Sequence[Account]]
) -> dict[str, float]:
    bodies = iter([route.encode(batch) for batch in batches])

    async def claimant() -> int:
        received = 0
        for body in bodies:
            async with session.post(route.path, data=body, headers={"Content-Type": route.content_type}) as response:
                check(response.status == 200, f"{route.path} failed with {response.status}")
                received += len(await response.read())
        return received

    [(before,)] = live.server.sql(route.keys_left_sql)
    start = time.perf_counter()
    received = sum(await asyncio.gather(*(claimant() for _ in range(_IN_FLIGHT))))
    elapsed = time.perf_counter() - start
    [(after,)] = live.server.sql(route.keys_left_sql)
    count = sum(map(len, batches))
    check(before - after == count, f"{count} claims by {route.name} used up {before - after} one-time keys")
    return {"claims_per_second": count / elapsed, "received_per_claim_bytes": received / count}
