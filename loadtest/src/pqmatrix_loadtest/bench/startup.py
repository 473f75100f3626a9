"""A client's start with many stored room keys, beside its start with a tenth as many."""

import json
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from warnings import catch_warnings

import nio

from pqmatrix import Settings
from pqmatrix._core import Keyring
from pqmatrix._machine.base import wire
from pqmatrix._nio.stores import open_machine

from . import probes
from .measure import check, medians
from .options import Options
from .report import Row, Table, Target

_USER, _DEVICE, _PEER = "@reader:localhost", "ABCDEFGHIJ", "@sender:localhost"
_ROOMS = 100


def run(options: Options) -> Iterator[Table]:
    many, few = options.room_keys, options.room_keys // 10
    with TemporaryDirectory(prefix="pqmatrix-bench-") as folder:
        stores = {count: Path(folder, str(count)) for count in (few, many)}
        stores[few].mkdir()
        event = _add_keys(stores[few], few)
        shutil.copytree(stores[few], stores[many])
        _add_keys(stores[many], many - few)
        samples = defaultdict(list)
        for _ in range(options.rounds):
            for count, store in stores.items():
                size = sum(path.stat().st_size for path in store.iterdir())
                samples[count].append(_start(store, event) | {"store_bytes": size})
    baseline = Row({"room keys": few}, medians(samples[few]))
    row = Row({"room keys": many}, medians(samples[many]), baseline)
    targets = [
        Target(f"Start time with {many:,} room keys, over {few:,}", row.ratio("start_ms"), 1.5),
        Target(f"Memory with {many:,} room keys, over {few:,}", row.ratio("peak_memory_bytes"), 1.5),
    ]
    notes = ["Start runs from making the client to decrypting an event under its oldest key. Imports come before it."]
    yield Table("startup", "Starting a client in a new process", [baseline, row], notes, targets)


def _add_keys(folder: Path, count: int) -> dict[str, Any]:
    """Returns an event under the first of the new keys."""
    with catch_warnings(action="ignore"):
        machine = open_machine(_USER, _DEVICE, str(folder), nio.AsyncClientConfig(), Settings())
    assert machine
    peer = Keyring.create(_PEER, _DEVICE, None)[0].device
    origin = wire.Origin(_PEER, peer.curve25519, peer.ed25519)
    plaintext = {"type": "m.room.message", "room_id": _room_id(0), "content": {"msgtype": "m.text", "body": "hello"}}
    with closing(machine):
        room_ids = list(map(_room_id, range(count)))
        session_id, ciphertext = probes.add_room_keys(machine, room_ids, origin, json.dumps(plaintext).encode())
    content = {"algorithm": wire.MEGOLM, "sender_key": peer.curve25519, "device_id": _DEVICE}
    return {
        "type": "m.room.encrypted",
        "room_id": _room_id(0),
        "event_id": "$old",
        "sender": _PEER,
        "origin_server_ts": int(time.time() * 1000),
        "content": content | {"session_id": session_id, "ciphertext": ciphertext},
    }


def _room_id(number: int) -> str:
    return f"!{number % _ROOMS:018}:localhost"


def _start(store: Path, event: dict[str, Any]) -> dict[str, float]:
    command = [sys.executable, "-m", f"{__package__}.startup_probe", str(store), _USER, _DEVICE, json.dumps(event)]
    result = subprocess.run(command, capture_output=True, text=True)
    check(result.returncode == 0, f"the client did not start: {result.stderr.strip()}")
    values: dict[str, float] = json.loads(result.stdout)
    return values
