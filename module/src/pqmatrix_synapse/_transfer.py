"""Export and import of the module's tables, which `synapse_port_db` leaves behind.

A file is a stream of MessagePack values: a header; `[table, {column: value}]` for each row; and
`["end", number of rows]`, without which it counts as cut short.
"""

from collections import Counter
from typing import BinaryIO

import msgpack

from ._migrate import TABLES, migrate, version_of
from ._sql import Transaction

_FORMAT = "org.pqmatrix.export.v1"
# Small, since a row can hold megabytes.
_BATCH = 32


class TransferError(Exception):
    pass


def _columns(txn: Transaction, table: str) -> list[str]:
    txn.run(f"SELECT * FROM {table} LIMIT 0")
    return [column[0] for column in txn.cursor.description]


def export_tables(txn: Transaction, file: BinaryIO) -> Counter[str]:
    counts: Counter[str] = Counter()
    file.write(msgpack.packb({"format": _FORMAT, "schema_version": version_of(txn)}))
    for table, key in TABLES.items():
        columns = _columns(txn, table)
        last: list[object] = []
        while True:
            after = f"WHERE ({', '.join(key)}) > ({', '.join('?' * len(key))})" if last else ""
            rows = txn.run(f"SELECT * FROM {table} {after} ORDER BY {', '.join(key)} LIMIT {_BATCH}", *last)
            if not rows:
                break
            for row in rows:
                file.write(msgpack.packb([table, dict(zip(columns, row, strict=True))]))
            counts[table] += len(rows)
            last = [rows[-1][columns.index(name)] for name in key]
    file.write(msgpack.packb(["end", counts.total()]))
    return counts


def import_tables(txn: Transaction, file: BinaryIO) -> Counter[str]:
    """Raises before the caller commits, so a bad file changes nothing."""
    try:
        return _import(txn, msgpack.Unpacker(file))
    except (ValueError, OverflowError, msgpack.UnpackException) as error:
        raise TransferError(f"The file is damaged: {error}") from error


def _import(txn: Transaction, values: msgpack.Unpacker) -> Counter[str]:
    header = next(values, None)
    if not isinstance(header, dict) or header.get("format") != _FORMAT:
        raise TransferError("This is not a file from `pqmatrix-synapse export`")
    if header.get("schema_version") != (version := migrate(txn)):
        raise TransferError(
            f"The export has schema version {header.get('schema_version')!r} and this release has {version}. "
            "Import it with the release that made it, then upgrade."
        )
    if any(txn.run(f"SELECT 1 FROM {table} LIMIT 1") for table in TABLES):
        raise TransferError("The module's tables are not empty, and merging could bring claimed keys back")
    columns = {table: _columns(txn, table) for table in TABLES}
    counts: Counter[str] = Counter()
    for value in values:
        match value:
            case [str(table), dict(row)] if table in columns and row.keys() == set(columns[table]):
                txn.insert(f"{table} ({', '.join(columns[table])})", [[row[name] for name in columns[table]]])
                counts[table] += 1
            case ["end", total] if total == counts.total():
                if txn.is_postgres:
                    txn.run(
                        "SELECT setval(pg_get_serial_sequence('pqmatrix_devices', 'id'), MAX(id)) FROM pqmatrix_devices"
                    )
                return counts
            case _:
                raise TransferError(f"The file is damaged after row {counts.total()}")
    raise TransferError(f"The file is cut short after row {counts.total()}")
