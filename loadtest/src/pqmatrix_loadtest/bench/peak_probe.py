"""Runs a command, and writes its peak resident memory in bytes to a file.

On Linux a process's peak starts at the size of the one that started it. This one is smaller than any that it measures.
"""

import resource
import subprocess
import sys
from pathlib import Path


def main(report: str, *command: str) -> int:
    status = subprocess.call(command)
    unit = 1 if sys.platform == "darwin" else 1024
    Path(report).write_text(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit))
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
