"""What to measure, and how much of it."""

from dataclasses import dataclass
from pathlib import Path

# Each is a module here with `run(options) -> Iterable[Table]`. It is imported only if it is run.
SUITES = (
    "kems",
    "scenarios",
    "rooms",
    "vault",
    "share",
    "send",
    "decrypt",
    "first_sync",
    "files",
    "startup",
    "claims",
    "latency",
    "proxy",
    "handshake",
    "tls",
)


@dataclass(frozen=True, kw_only=True)
class Options:
    # For each operation that is timed in a loop.
    seconds: float = 0.2
    # For each scenario and room operation. The median is reported.
    rounds: int = 3
    prekeys: int = 100
    contacts: int = 100
    messages: int = 150
    room_sizes: tuple[int, ...] = (10, 50, 100, 200, 500, 1000)
    vault_bytes: int = 150_000
    share_devices: int = 500
    send_devices: tuple[int, ...] = (10, 100, 1000, 5000)
    sends: int = 60
    events: int = 2000
    sync_rooms: tuple[int, ...] = (100, 1000, 5000)
    file_bytes: int = 500_000_000
    room_keys: int = 100_000
    claim_devices: int = 100
    samples: int = 80
    proxy_rooms: int = 500
    handshakes: int = 1000
    openmls: Path | None = None
    caddy: Path | None = None
    caddyfile: Path = Path("deploy/Caddyfile")


QUICK = Options(
    seconds=0.005,
    rounds=1,
    prekeys=5,
    contacts=3,
    messages=6,
    room_sizes=(4, 8),
    share_devices=4,
    send_devices=(3, 5, 8),
    sends=3,
    events=20,
    sync_rooms=(3, 12),
    file_bytes=300_000,
    room_keys=100,
    claim_devices=3,
    samples=3,
    proxy_rooms=3,
    handshakes=5,
)
