"""A Synapse for trials and tests, which listens on loopback and contacts nothing else."""

import http.client
import os
import secrets
import shutil
import sqlite3
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import psycopg2
import yaml
from unpaddedbase64 import encode_base64

from .limits import SMALL_BYTES, read_file
from .postgres import Postgres
from .processes import Process, free_port

_UNLIMITED = {"per_second": 1e6, "burst_count": 10**6}
# Turns off presence, the sync cache and the rate limits, so that every request is answered at once and afresh.
_UNHINDERED: dict[str, Any] = {
    "presence": {"enabled": False},
    "caches": {"sync_response_cache_duration": 0},
    **dict.fromkeys(
        ("rc_message", "rc_registration", "rc_room_creation", "rc_joins_per_room", "rc_key_requests"), _UNLIMITED
    ),
    "rc_login": dict.fromkeys(("address", "account", "failed_attempts"), _UNLIMITED),
    "rc_joins": dict.fromkeys(("local", "remote"), _UNLIMITED),
    "rc_invites": dict.fromkeys(("per_room", "per_user", "per_issuer"), _UNLIMITED),
}
# For measurements, which make weeks of claims within one hour of the module's clock.
NO_CLAIM_LIMITS: dict[str, Any] = {"max_claims_per_hour_per_pair": 10**9, "max_claims_per_hour_per_target": 10**9}


class Account(NamedTuple):
    user_id: str
    device_id: str
    access_token: str


def answers(port: int, path: str) -> bool:
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
            connection.request("GET", path)
            return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False


class Homeserver:
    def __init__(
        self,
        *,
        module: bool = True,
        defaults: bool = False,
        postgres: Postgres | None = None,
        port: int = 0,
        folder: Path | None = None,
        **module_config: object,
    ) -> None:
        """A given `folder` is kept, and may be that of an earlier server. Otherwise nothing is left behind.

        With `defaults`, Synapse keeps its own sync cache, rate limits and presence, as a real deployment does.
        """
        self.has_module = module
        self.has_defaults = defaults
        self.module_config = module_config
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.name = "localhost"
        self.postgres_arguments = postgres.create_database() if postgres else None
        self.process: Process | None = None
        self._kept_folder = folder

    @property
    def is_postgres(self) -> bool:
        return bool(self.postgres_arguments)

    def __enter__(self) -> Self:
        self.folder = self._kept_folder or Path(tempfile.mkdtemp(prefix="pqmatrix-synapse-"))
        try:
            self._keep("signing.key", f"ed25519 a_test {encode_base64(secrets.token_bytes(32))}\n")
            self._secret = self._keep("macaroon.key", secrets.token_hex(16))
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        if not self._kept_folder:
            shutil.rmtree(self.folder)

    def _keep(self, name: str, new: str) -> str:
        if not (file := self.folder / name).exists():
            file.write_text(new)
        return read_file(file, SMALL_BYTES).decode(errors="replace")

    def start(self) -> None:
        self.write_config()
        self.process = self.launch("homeserver")
        self.process.wait_until(lambda: self.is_up(self.port))

    def settle(self) -> None:
        """Wait for the indexes that a new Synapse builds in the background."""
        assert self.process
        self.process.wait_until(lambda: not self.sql("SELECT 1 FROM background_updates"))

    def stop(self) -> None:
        if self.process:
            self.process.stop()

    def write_config(self) -> None:
        log_config = {
            "version": 1,
            "handlers": {"console": {"class": "logging.StreamHandler"}},
            "root": {"level": "WARNING", "handlers": ["console"]},
            "loggers": {"pqmatrix_synapse": {"level": "INFO"}},
            "disable_existing_loggers": False,
        }
        (self.folder / "log.yaml").write_text(yaml.safe_dump(log_config))
        (self.folder / "homeserver.yaml").write_text(yaml.safe_dump(self.config()))

    def launch(self, app: str, *arguments: str) -> Process:
        # Another environment's Python, to try another version of Synapse.
        python = os.environ.get("PQMATRIX_SYNAPSE_PYTHON", sys.executable)
        command = [python, "-m", f"synapse.app.{app}", "-c", "homeserver.yaml", *arguments]
        return Process("Synapse", command, self.folder / "log", cwd=self.folder)

    def is_up(self, port: int) -> bool:
        return answers(port, "/_matrix/org.pqmatrix/v1/capabilities" if self.has_module else "/health")

    def config(self) -> dict[str, Any]:
        database: dict[str, Any] = {"name": "sqlite3", "args": {"database": str(self.folder / "homeserver.db")}}
        if self.postgres_arguments:
            database = {"name": "psycopg2", "args": {**self.postgres_arguments, "cp_min": 5, "cp_max": 10}}
        return {
            "server_name": self.name,
            "listeners": [
                {
                    "port": self.port,
                    "bind_addresses": ["127.0.0.1"],
                    "type": "http",
                    "resources": [{"names": ["client"]}],
                }
            ],
            "database": database,
            "modules": [{"module": "pqmatrix_synapse.Module", "config": self.module_config}] if self.has_module else [],
            "signing_key_path": "signing.key",
            "log_config": "log.yaml",
            "media_store_path": "media",
            "macaroon_secret_key": self._secret,
            "report_stats": False,
            "trusted_key_servers": [],
            "federation_domain_whitelist": [],
            "enable_registration": True,
            "enable_registration_without_verification": True,
            "bcrypt_rounds": 4,
            "background_updates": {"sleep_duration_ms": 1},
            **({} if self.has_defaults else _UNHINDERED),
        }

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        connection: Any = (
            psycopg2.connect(**self.postgres_arguments)
            if self.postgres_arguments
            else sqlite3.connect(self.folder / "homeserver.db", timeout=30)
        )
        with closing(connection), connection:
            yield connection.cursor()

    def _dialect(self, sql: str) -> str:
        return sql.replace("%", "%%").replace("?", "%s") if self.postgres_arguments else sql

    def sql(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        with self._cursor() as cursor:
            cursor.execute(self._dialect(sql), parameters)
            return list(cursor.fetchall()) if cursor.description else []

    def provision(self, localparts: Iterable[str]) -> list[Account]:
        """A new device for each name, and its user if that is new. SQL is a thousand times faster than /register."""
        accounts = [
            Account(f"@{name}:{self.name}", secrets.token_hex(5).upper(), f"syt_{secrets.token_hex(16)}")
            for name in localparts
        ]
        now = int(time.time())
        inserts: dict[str, Sequence[tuple[object, ...]]] = {
            "users (name, creation_ts) VALUES (?, ?)": [(a.user_id, now) for a in accounts],
            "profiles (user_id, full_user_id) VALUES (?, ?)": [
                (a.user_id[1:].partition(":")[0], a.user_id) for a in accounts
            ],
            "devices (user_id, device_id, hidden) VALUES (?, ?, FALSE)": [a[:2] for a in accounts],
            # Far above the ids that Synapse hands out.
            "access_tokens (id, user_id, device_id, token) VALUES (?, ?, ?, ?)": [
                (2**40 + secrets.randbits(52), *a) for a in accounts
            ],
        }
        with self._cursor() as cursor:
            for into, rows in inserts.items():
                cursor.executemany(self._dialect(f"INSERT INTO {into} ON CONFLICT DO NOTHING"), rows)
        return accounts
