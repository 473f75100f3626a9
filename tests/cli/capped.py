"""Runs Python source in processes that may use 1 GB of memory.

Importing the command takes seconds, so this program does it once, and forks for each job on its standard input.
"""

import json
import os
import resource
import signal
import sys
import traceback

CAP = 1_000_000_000
PATIENCE = 120


def _run(job):
    signal.alarm(PATIENCE)
    os.environ.update(job["environment"])
    for number, (path, mode) in enumerate(zip(job["streams"], "rww", strict=True)):
        with open(path, mode) as file:
            os.dup2(file.fileno(), number)
    sys.stdin = os.fdopen(0)
    try:
        exec(job["source"], {})
    except SystemExit as end:
        return end.code
    except BaseException:
        traceback.print_exc()
        return 99
    return 0


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))
    import pqmatrix._cli.commands.doctor
    import pqmatrix._cli.dispatch  # noqa: F401

    jobs = sys.stdin
    for line in jobs:
        if not (child := os.fork()):
            code = _run(json.loads(line))
            sys.stdout.flush()
            os._exit(code)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
