"""The process that the `startup` suite measures. It imports no more than an application would."""

import json
import resource
import sys
import time
from pathlib import Path

import nio

import pqmatrix


def main(store: str, user_id: str, device_id: str, source: str) -> None:
    imports, start = time.process_time(), time.perf_counter()
    client = pqmatrix.AsyncClient("", store_path=store, config=nio.AsyncClientConfig(store_sync_tokens=True))
    client.restore_login(user_id, device_id, "unused")
    event = client.decrypt_event(nio.MegolmEvent.from_dict(json.loads(source)))
    elapsed = time.perf_counter() - start
    if client.protection(event) is not pqmatrix.Protection.POST_QUANTUM:
        sys.exit("the event was not read as post-quantum")
    json.dump({"start_ms": elapsed * 1000, "imports_cpu_ms": imports * 1000, "peak_memory_bytes": _peak()}, sys.stdout)


def _peak() -> int:
    if sys.platform == "linux":
        # There, ru_maxrss starts at the parent's.
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


if __name__ == "__main__":
    main(*sys.argv[1:])
