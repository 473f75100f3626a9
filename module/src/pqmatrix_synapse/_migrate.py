"""Applies the numbered files in `migrations/`."""

import re
from importlib.resources import files

from ._sql import Transaction

_ADVISORY_LOCK = int.from_bytes(b"pqmatrix")


class NewerSchemaError(Exception):
    pass


def migrate(txn: Transaction) -> int:
    """Bring the tables up to date and return their version.

    On PostgreSQL the transaction must be READ COMMITTED, or a process that waited for the lock
    would not see what the winner did.
    """
    if txn.is_postgres:
        txn.run("SELECT pg_advisory_xact_lock(?)", _ADVISORY_LOCK)
    txn.run("CREATE TABLE IF NOT EXISTS pqmatrix_schema (version INTEGER PRIMARY KEY)")
    [(current,)] = txn.run("SELECT COALESCE(MAX(version), 0) FROM pqmatrix_schema")
    folder = files(__package__) / "migrations" / ("postgres" if txn.is_postgres else "sqlite")
    scripts = {int(file.name[:4]): file for file in folder.iterdir() if file.name.endswith(".sql")}
    newest = max(scripts)
    if current > newest:
        raise NewerSchemaError(
            f"The pqmatrix tables are at version {current}, but this release knows only version {newest}. "
            "Install the newer pqmatrix-synapse again."
        )
    for version in range(current + 1, newest + 1):
        # The insert comes first because it is what opens a transaction on SQLite.
        txn.run("INSERT INTO pqmatrix_schema (version) VALUES (?)", version)
        for statement in re.sub(r"--.*", "", scripts[version].read_text("utf-8")).split(";"):
            if statement.strip():
                txn.run(statement)
    return newest
