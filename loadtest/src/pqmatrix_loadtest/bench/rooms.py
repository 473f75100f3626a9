"""Rekeys and membership changes by room size: stock Matrix, pqmatrix and OpenMLS."""

from collections.abc import Iterator

from pqmatrix import Settings

from . import openmls, room_targets
from .options import Options
from .pq_device import PqDevice
from .report import Row, Table
from .room_operations import Results, play_rooms
from .stock_device import StockDevice

_STOCK = "Olm + Megolm"
_FULL_PERIODS = (10, 100)
_CHANGES = {
    "add": "Adding a device",
    "remove": "Removing a device, which takes a FULL rekey",
    "join": "Joining: the newcomer's first sync, after which it can read",
    "first send": "A newcomer's first send, which opens a session with every device. MLS needs no such step",
}


def run(options: Options) -> Iterator[Table]:
    stock, ours = dict(play_rooms(StockDevice, options)), dict(play_rooms(PqDevice, options))
    program = options.openmls
    mls = {size: openmls.play_openmls(program, size, options.rounds) if program else {} for size in stock}
    notes = [openmls.NOTE if program else "OpenMLS was not run: build loadtest/openmls and pass --openmls."]

    rows = [row for size in stock for row in _rekeys(size, stock[size], ours[size], mls[size])]
    yield Table("rekey", f"Rotating a room's key, with {Settings().kem}", rows, notes)
    rows = [row for size in stock for row in _sender_cpu(size, stock[size], ours[size], mls[size])]
    largest = max(ours)
    targets = list(room_targets.against_mls(largest, ours[largest], mls[largest]))
    yield Table("rekey_cpu", "The sender's CPU for a FULL rekey, with keys already verified", rows, notes, targets)
    for operation, title in _CHANGES.items():
        rows = []
        for size in stock:
            baseline = _row(size, _STOCK, stock[size][operation])
            others = {"pqmatrix": ours[size], **mls[size]}
            rows += [baseline, *(_row(size, n, r[operation], baseline) for n, r in others.items() if operation in r)]
        yield Table(operation.replace(" ", "_"), title, rows)
    yield room_targets.scaling(ours)


def _rekeys(size: int, stock: Results, ours: Results, mls: dict[str, Results]) -> Iterator[Row]:
    full, partial = ours["rekey"], ours["rotate"]
    yield (baseline := _row(size, _STOCK, stock["rotate"]))
    yield _row(size, "pqmatrix, FULL every 1", full, baseline)
    for period in _FULL_PERIODS:
        mean = {name: (full[name] + (period - 1) * partial[name]) / period for name in full}
        yield Row({"devices": size, "protocol": f"pqmatrix, FULL every {period}"}, mean, baseline, computed=True)
    yield _row(size, "pqmatrix, PARTIAL", partial, baseline)
    for name, results in mls.items():
        yield _row(size, name, results["rekey"], baseline)


def _sender_cpu(size: int, stock: Results, ours: Results, mls: dict[str, Results]) -> Iterator[Row]:
    yield (baseline := _row(size, _STOCK, {"cpu_ms": stock["rotate"]["create_cpu_ms"]}))
    times = {
        "pqmatrix core, wraps alone": ours["core"]["wrap"],
        "pqmatrix core": ours["core"]["all"],
        "pqmatrix machine and store": ours["rekey"]["create_cpu_ms"],
        **{name: results["rekey"]["create_ms"] for name, results in mls.items()},
    }
    for name, cpu_ms in times.items():
        yield _row(size, name, {"cpu_ms": cpu_ms}, baseline)


def _row(size: int, protocol: str, values: dict[str, float], baseline: Row | None = None) -> Row:
    return Row({"devices": size, "protocol": protocol}, values, baseline)
