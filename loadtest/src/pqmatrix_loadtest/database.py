"""A read-only look at the database of a Synapse that someone else runs."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any, Protocol

import psycopg2

from .errors import CommandError


class Database(Protocol):
    @property
    def is_postgres(self) -> bool: ...
    def sql(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]: ...


class ReadOnlyDatabase:
    def __init__(self, location: str) -> None:
        """`location` is a `postgresql://` URL, or the path of an SQLite file."""
        self.is_postgres = location.startswith(("postgresql://", "postgres://"))
        self._location = location
        self.sql("SELECT 1 FROM current_state_events LIMIT 1")

    def sql(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        """Parameters are marked with `?`."""
        try:
            with closing(self._connect()) as connection:
                cursor = connection.cursor()
                cursor.execute(sql.replace("%", "%%").replace("?", "%s") if self.is_postgres else sql, parameters)
                return list(cursor.fetchall())
        except (psycopg2.Error, sqlite3.Error) as error:
            raise CommandError(f"Cannot read Synapse's database: {' '.join(str(error).split())}") from error

    def _connect(self) -> Any:
        if not self.is_postgres:
            return sqlite3.connect(f"{Path(self._location).expanduser().resolve().as_uri()}?mode=ro", uri=True)
        try:
            psycopg2.extensions.parse_dsn(self._location)
        except psycopg2.Error:
            # Its message would quote the URL, which may hold a password.
            raise CommandError("The database's URL is malformed; percent-encode any password in it") from None
        connection = psycopg2.connect(self._location, connect_timeout=10)
        connection.readonly = True
        return connection
