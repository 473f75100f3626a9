"""Runs the program in `loadtest/openmls`."""

import json
import os
import subprocess
from collections import defaultdict
from pathlib import Path

from .measure import check, medians
from .room_operations import Results

_SHORT_NAMES = {
    "MLS_192_MLKEM1024_AES256GCM_SHA384_P384": "ML-KEM-1024",
    "MLS_256_XWING_CHACHA20POLY1305_SHA256_Ed25519": "X-Wing",
}
NOTE = (
    "OpenMLS suites: "
    + "; ".join(f"{short} is {name}" for name, short in _SHORT_NAMES.items())
    + ". Its times leave out merging, and its bytes are binary, with no transport."
)


def play_openmls(program: Path, size: int, rounds: int) -> dict[str, Results]:
    """For each suite and kind of tree, the median costs by operation."""
    # On one thread, like the others, so that its elapsed time is its CPU time.
    environment = {**os.environ, "RAYON_NUM_THREADS": "1"}
    result = subprocess.run([program, str(size), str(rounds)], env=environment, capture_output=True, text=True)
    check(result.returncode == 0, f"{program} failed: {result.stderr.strip()}")
    samples: dict[str, dict[str, list[dict[str, float]]]] = defaultdict(lambda: defaultdict(list))
    for line in map(json.loads, result.stdout.splitlines()):
        sample = {"process_ms": line["process"] * 1000, "reader_bytes": line["received"]}
        if line["operation"] != "join":
            sample |= {"create_ms": line["create"] * 1000, "sender_up_bytes": line["sent"]}
        sample["merge_ms"] = line["process_merge"] * 1000
        samples[f"OpenMLS {_SHORT_NAMES[line['suite']]}, {line['tree']}"][line["operation"]].append(sample)
    return {name: {operation: medians(runs) for operation, runs in found.items()} for name, found in samples.items()}
