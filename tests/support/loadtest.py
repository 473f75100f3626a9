"""Runs the `pqmatrix-loadtest` command."""

import os
import subprocess
import sys
from pathlib import Path

LOADTEST = Path(sys.executable).with_name("pqmatrix-loadtest")


def loadtest(folder, *arguments):
    environment = {**os.environ, "TMPDIR": str(folder)}
    return subprocess.run([LOADTEST, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
