"""The layout of a live run's results.json. Every figure is counted or measured; nothing is scaled."""

from typing import Any, Literal

from msgspec import Struct

from ..results import Host, Latency

VERSION = 1
BURSTS = ("upgrade", "rekey", "outage", "hoarder")
# A room with this many devices counts as large.
LARGE_ROOM = 100
Limit = Literal["server", "generator", "machine", "none"]


def is_behind(seconds: float, planned_seconds: float) -> bool:
    """Whether a timed script took twice as long as it should."""
    return 0 < 2 * planned_seconds < seconds


class Stage(Struct, frozen=True, kw_only=True):
    """One stretch of time. A figure is None where the server did not let us measure it."""

    #: From the start until nothing was left to do, and at least the script's length.
    seconds: float
    #: The length of the script, and the rate that it reached for each user.
    planned_seconds: float
    sent_per_user_day: float
    messages: int
    decrypted: int
    undecryptable: int
    #: Devices that went offline or logged out, and that came online.
    departures: int
    arrivals: int
    requests: int
    #: Failed requests and actions, by purpose and cause.
    errors: dict[str, int]
    #: From the start of encryption until each online device of another user had decrypted.
    latency_ms: Latency
    small_room_latency_ms: Latency
    large_room_latency_ms: Latency
    #: Of every request but long polls.
    request_ms: Latency
    #: Requests and responses with their HTTP headers, without TLS or compression.
    wire_bytes_by_purpose: dict[str, int]
    #: Growth of each table with its indexes, without dead rows.
    db_bytes_by_table: dict[str, int] | None
    #: All of Synapse's processes, PostgreSQL's, and locust's workers. Memory is the peak of the resident sets.
    server_cpu_seconds: float | None
    database_cpu_seconds: float | None
    generator_cpu_seconds: float
    server_memory_bytes: int | None
    generator_memory_bytes: int
    #: The share of one core that the busiest process used, and of all cores that the server's machine used.
    server_load: float | None
    generator_load: float
    machine_load: float | None
    #: What could not keep up, if anything.
    limit: Limit
    #: Keys that senders' claims returned, those of them that were a last resort, and the hoarder's one-time keys.
    claims: int
    last_resort_claims: int
    hoarded_keys: int


class LiveArm(Struct, frozen=True, kw_only=True):
    #: The most devices that were long-polling at one moment.
    peak_online_devices: int
    #: The most devices whose own syncs showed them in one room, at the start of the steady state.
    largest_room_devices: int
    #: Over all stages: one for each message and each other device that is entitled to it.
    decrypted: int
    undecryptable: int
    failed_requests: int
    #: Publishing keys, and first syncs without their rooms.
    set_up: Stage
    #: Going online, and reading the earlier messages that gave the senders their sessions.
    warm_up: Stage
    steady: Stage
    #: By the names in BURSTS.
    bursts: dict[str, Stage]
    #: Ever faster steps, up to the first that fell behind.
    ramp: list[Stage]


class LiveResults(Struct, frozen=True, kw_only=True):
    kind: Literal["live"] = "live"
    version: int = VERSION
    #: The machine that ran the command. Its `synapse` is empty for a named server.
    host: Host
    #: The named server's URL, or None for throwaway ones.
    server: str | None
    database: str | None
    servers: int
    synapse_workers: int | None
    generators: int
    kem: str
    workload: dict[str, Any]
    users: int
    devices: int
    rooms: int
    #: How many times as fast as the workload's daily mean people talk in the steady state.
    pace: float
    wall_seconds: float
    arms: dict[str, LiveArm]
