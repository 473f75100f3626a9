"""The layout of results.json.

A figure is as measured unless its name says `scaled` or `per_user_day`. Every message is encrypted, but only
`Results.sampled_share` of them is sent, so those two kinds scale what messages cost back up to all of them.
"""

from typing import Any

from msgspec import Struct

VERSION = 1
CLASSICAL, PQ_STOCK, PQ_MODULE = ARMS = ("classical", "pq-stock", "pq-module")


class Latency(Struct, frozen=True, kw_only=True):
    """Milliseconds from the start of encryption to decryption, by one online device of another user."""

    samples: int
    p50: float
    p95: float
    p99: float


class Phase(Struct, frozen=True, kw_only=True):
    """What the active users cost in one stretch of simulated time."""

    simulated_days: int
    wall_seconds: float
    #: Messages that were encrypted, and those of them that went to the server.
    messages: int
    messages_on_wire: int
    requests: int
    #: Requests and responses with their HTTP headers, without TLS or compression.
    wire_bytes_by_purpose: dict[str, int]
    scaled_wire_bytes_by_purpose: dict[str, int]
    #: Growth of each table with its indexes, without dead rows. A table that shrank is negative.
    db_bytes_by_table: dict[str, int]
    scaled_db_bytes_by_table: dict[str, int]
    #: The sums of the scaled figures, over active users and simulated days.
    wire_bytes_per_user_day: float
    db_bytes_per_user_day: float
    sent_per_user_day: float
    received_per_user_day: float
    latency_ms: Latency
    #: Synapse's process, and PostgreSQL's processes (0 on SQLite).
    server_cpu_seconds: float
    database_cpu_seconds: float
    #: Keys that claims returned, and how many of them were fallback or rotating keys.
    claims: int
    claims_per_user_day: float
    last_resort_claims: int


class Arm(Struct, frozen=True, kw_only=True):
    #: Both phases together, as measured. Dormant users are not in `db_bytes`.
    wire_bytes: int
    db_bytes: int
    #: One for each message on the wire and each other device that is entitled to it.
    decrypted: int
    undecryptable: int
    failed_requests: int
    #: What the accounts and published keys of all dormant users take, one device each.
    dormant_db_bytes: int
    #: Publishing keys, making rooms, and the warm-up days with their first contacts.
    onboarding: Phase
    steady: Phase


class Host(Struct, frozen=True, kw_only=True):
    cpu: str
    cores: int
    memory_bytes: int
    system: str
    python: str
    synapse: str


class Results(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    host: Host
    #: Such as "PostgreSQL 15.4" or "SQLite 3.40.1".
    database: str
    kem: str
    #: Every setting of the workload file.
    workload: dict[str, Any]
    sampled_share: float
    provisioned_users: int
    provisioned_devices: int
    active_users: int
    active_devices: int
    #: Of each arm, both phases together.
    simulated_days: int
    wall_seconds: float
    #: By the names in ARMS. A run may leave some out.
    arms: dict[str, Arm]
