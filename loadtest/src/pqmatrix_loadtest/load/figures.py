"""Turns what the clients counted and what the server used into a phase's figures."""

import math
from collections import Counter
from dataclasses import dataclass, field

from ..results import Latency, Phase
from .disk import Usage
from .meter import RECEIVING, SENDING
from .tally import Tally


@dataclass
class Spent:
    tally: Tally = field(default_factory=Tally)
    disk: Usage = field(default_factory=lambda: Usage(Counter(), Counter()))
    wall_seconds: float = 0
    server_cpu_seconds: float = 0
    database_cpu_seconds: float = 0


def phase_figures(spent: Spent, days: int, users: int) -> Phase:
    tally, user_days = spent.tally, days * users
    sending = tally.messages / tally.messages_on_wire if tally.messages_on_wire else 1
    factors = {SENDING: sending, RECEIVING: tally.copies / tally.copies_on_wire if tally.copies_on_wire else 1}
    wire = dict(sorted(tally.wire_bytes.items()))
    scaled_wire = {purpose: round(size * factors.get(purpose, 1)) for purpose, size in wire.items()}
    disk = {table: size for table, size in spent.disk.total.most_common() if size}
    scaled_disk = {table: size + round(spent.disk.messages[table] * (sending - 1)) for table, size in disk.items()}
    return Phase(
        simulated_days=days,
        wall_seconds=spent.wall_seconds,
        messages=tally.messages,
        messages_on_wire=tally.messages_on_wire,
        requests=tally.requests,
        wire_bytes_by_purpose=wire,
        scaled_wire_bytes_by_purpose=scaled_wire,
        db_bytes_by_table=disk,
        scaled_db_bytes_by_table=scaled_disk,
        wire_bytes_per_user_day=sum(scaled_wire.values()) / user_days,
        db_bytes_per_user_day=sum(scaled_disk.values()) / user_days,
        sent_per_user_day=tally.messages / user_days,
        received_per_user_day=tally.received / user_days,
        latency_ms=percentiles(tally.latencies_ms),
        server_cpu_seconds=spent.server_cpu_seconds,
        database_cpu_seconds=spent.database_cpu_seconds,
        claims=tally.claims,
        claims_per_user_day=tally.claims / user_days,
        last_resort_claims=tally.last_resort_claims,
    )


def percentiles(samples: list[float]) -> Latency:
    ordered = sorted(samples)
    p50, p95, p99 = (ordered[math.ceil(len(ordered) * share) - 1] if ordered else 0 for share in (0.5, 0.95, 0.99))
    return Latency(samples=len(ordered), p50=p50, p95=p95, p99=p99)
