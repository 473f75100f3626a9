"""Starts a server, provisions users and runs locust against it."""

import json
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from .homeserver import Homeserver
from .postgres import Postgres, find_postgres


def run_load(users: int, messages: int) -> int:
    """Returns locust's exit code, which is 1 if a request failed or a message was unreadable."""
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres()) if find_postgres() else None
        print(
            f"Starting Synapse on {'PostgreSQL' if postgres else 'SQLite, since PostgreSQL is not installed'}...",
            flush=True,
        )
        server = stack.enter_context(Homeserver(postgres=postgres))
        accounts = server.folder / "accounts.json"
        accounts.write_text(json.dumps(server.provision(f"user{number}" for number in range(users))))
        options = {
            "host": server.url,
            "accounts": accounts,
            "users": users,
            "spawn-rate": 10,
            "messages": messages,
            # Only a run that is stuck gets this far.
            "run-time": 120 + users * messages,
            "stop-timeout": 30,
        }
        locust = [
            sys.executable,
            "-m",
            "locust",
            "-f",
            str(Path(__file__).with_name("locustfile.py")),
            "--headless",
            "--only-summary",
        ]
        return subprocess.run([*locust, *(f"--{name}={value}" for name, value in options.items())]).returncode
