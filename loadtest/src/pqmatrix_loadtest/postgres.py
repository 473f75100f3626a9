"""A throwaway PostgreSQL cluster."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any, Self

import psycopg2

from .processes import Process, ServerError, free_port


def find_postgres() -> Path | None:
    """The folder with the server's programs. Debian keeps them off the PATH."""
    candidates = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)]
    folders = (Path(path).resolve().parent for path in candidates if path)
    return next((folder for folder in folders if (folder / "postgres").exists()), None)


class Postgres:
    def __init__(self, *, fsync: bool = True) -> None:
        programs = find_postgres()
        if programs is None:
            raise ServerError("PostgreSQL is not installed: initdb was not found")
        self._programs = programs
        self._fsync = fsync
        self._port = free_port()
        self._password = secrets.token_hex(16)
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        self.process: Process | None = None

    def __enter__(self) -> Self:
        self._folder = Path(tempfile.mkdtemp(prefix="pqmatrix-postgres-"))
        try:
            (self._folder / "password").write_text(self._password)
            if self._user:
                shutil.chown(self._folder, self._user)
                shutil.chown(self._folder / "password", self._user)
            command = [
                self._programs / "initdb",
                "-D",
                "data",
                "-U",
                "synapse",
                "--pwfile=password",
                "-A",
                "scram-sha-256",
            ]
            done = subprocess.run(
                [*map(str, command), "--no-sync", "--locale=C", "-E", "UTF8"],
                cwd=self._folder,
                user=self._user,
                capture_output=True,
                text=True,
            )
            if done.returncode:
                raise ServerError(f"initdb failed:\n{done.stderr}")
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if self.process:
            self.process.stop(signal.SIGINT)
        shutil.rmtree(self._folder)

    def start(self) -> None:
        command = [self._programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", self._port, "-k", "", "-N", 200]
        command += [] if self._fsync else ["-F"]
        self.process = Process("PostgreSQL", command, self._folder / "log", cwd=self._folder, user=self._user)
        self.process.wait_until(self._is_up)

    def create_database(self, template: str = "template1") -> dict[str, Any]:
        """Returns the connection arguments of a new database: an empty one, or a copy of one that is not in use."""
        name = f"synapse_{secrets.token_hex(4)}"
        with closing(psycopg2.connect(**self._arguments("postgres"))) as connection:
            connection.autocommit = True
            connection.cursor().execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return self._arguments(name)

    def _arguments(self, database: str) -> dict[str, Any]:
        return {
            "host": "127.0.0.1",
            "port": self._port,
            "user": "synapse",
            "password": self._password,
            "dbname": database,
        }

    def _is_up(self) -> bool:
        try:
            psycopg2.connect(**self._arguments("postgres")).close()
        except psycopg2.OperationalError:
            return False
        return True
