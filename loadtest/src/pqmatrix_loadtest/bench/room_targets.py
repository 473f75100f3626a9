"""The figures of the `rooms` suite that have targets."""

from collections.abc import Iterator, Mapping

from pqmatrix import Settings
from pqmatrix._core import kem_encapsulate, kem_generate
from pqmatrix._types import SUITES

from .report import Row, Table, Target
from .room_operations import Results

_MLS = "OpenMLS ML-KEM-1024, fresh"


def scaling(ours: Mapping[int, Results]) -> Table:
    suite = SUITES[Settings().kem]
    ciphertext = len(kem_encapsulate(suite, kem_generate(suite)[0])[0])
    rows: list[Row] = []
    for size, results in sorted(ours.items()):
        full, partial = (results[operation]["sender_up_bytes"] / (size - 1) for operation in ("rekey", "rotate"))
        values = {
            "full_overhead_bytes": full - ciphertext,
            "epoch_overhead_bytes": full - partial - ciphertext,
            "wrap_overhead_bytes": results["rekey bytes"]["wraps"] / (size - 1) - ciphertext,
            "member_download_bytes": results["rekey bytes"]["reader_down"],
            "join_bytes": results["add bytes"]["sender_keys"],
        }
        rows.append(Row({"devices": size}, values, rows[0] if rows else None))
    largest, upload = rows[-1], f"FULL rekey for {max(ours):,} devices, upload for each beyond the KEM ciphertext"
    download = max(row.values["member_download_bytes"] for row in rows)
    targets = [
        Target(f"{upload}: the wraps' request", largest.values["wrap_overhead_bytes"], 128, unit="B"),
        Target(f"{upload}: all but the Megolm key", largest.values["epoch_overhead_bytes"], 128, unit="B"),
        Target("FULL rekey, a member's largest download", download, 3000, unit="B"),
    ]
    if largest.baseline:
        measure = f"Bytes that a join costs a sender, {max(ours):,} devices over {min(ours):,}"
        targets.append(Target(measure, largest.ratio("join_bytes"), 1.2))
    notes = [
        f"Overheads are the upload for each device, less the KEM ciphertext's {ciphertext:,} bytes. "
        "The epoch's also leaves out the Megolm key's message, which a PARTIAL rekey sends too. "
        "The wrap's is the one request that holds the wraps, names and roster."
    ]
    return Table("scaling", "pqmatrix's bytes by room size", rows, notes, targets)


def against_mls(size: int, ours: Results, mls: Mapping[str, Results]) -> Iterator[Target]:
    if _MLS in mls:
        commit = mls[_MLS]["rekey"]["create_ms"]
        measure = f"FULL rekey for {size:,} devices, sender's CPU over OpenMLS's on a fresh tree"
        yield Target(f"{measure}: machine and store", ours["rekey"]["create_cpu_ms"] / commit, 1)
        yield Target(f"{measure}: core", ours["core"]["all"] / commit, 1)
        yield Target(f"{measure}: the wraps alone", ours["core"]["wrap"] / commit, 1)
