"""Measures a database. Live rows and their index entries are counted by the byte, so dead rows are no noise."""

from collections import Counter
from typing import NamedTuple

from ..database import Database

# Synapse prunes these within days, by its real clock, or overwrites them. They do not grow.
_TRANSIENT = {"event_push_actions", "event_txn_id_device_id", "stream_ordering_to_exterm", "event_forward_extremities"}
_IS_MESSAGE = "event_id IN (SELECT event_id FROM events WHERE type = 'm.room.encrypted')"
# PostgreSQL's tuple headers, each with its line pointer.
_ROW_BYTES, _INDEX_ENTRY_BYTES = 28, 12
_COLUMNS = """SELECT relname, array_agg(quote_ident(attname)) FROM pg_class JOIN pg_attribute ON attrelid = oid
    WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace AND attnum > 0 AND NOT attisdropped
    AND pg_relation_size(oid) > 0 GROUP BY relname"""
_INDEXES = """SELECT relname, coalesce(pg_get_expr(indpred, indrelid), 'true'),
    ARRAY(SELECT pg_get_indexdef(indexrelid, n, false) FROM generate_series(1, indnatts) AS n)
    FROM pg_index JOIN pg_class ON oid = indrelid"""


class Usage(NamedTuple):
    """Bytes by table: all, and those of rows that belong to a message."""

    total: Counter[str]
    messages: Counter[str]


def live_bytes(server: Database) -> Usage:
    usage = Usage(Counter(), Counter())
    for table, total, messages in _postgres(server) if server.is_postgres else _sqlite(server):
        if table not in _TRANSIENT:
            usage.total[table], usage.messages[table] = int(total or 0), int(messages or 0)
    return usage


def file_bytes(server: Database) -> int:
    postgres, sqlite = "SELECT pg_database_size(current_database())", "SELECT sum(pgsize) FROM dbstat"
    return int(server.sql(postgres if server.is_postgres else sqlite)[0][0])


def database_name(server: Database) -> str:
    if server.is_postgres:
        return f"PostgreSQL {server.sql('SHOW server_version')[0][0].split()[0]}"
    return f"SQLite {server.sql('SELECT sqlite_version()')[0][0]}"


def _postgres(server: Database) -> list[tuple[str, int | None, int | None]]:
    def size(header: int, columns: list[str]) -> str:
        return " + ".join([str(header), *(f"coalesce(pg_column_size({column}), 0)" for column in columns)])

    indexes, queries = server.sql(_INDEXES), []
    for table, columns in server.sql(_COLUMNS):
        entries = (
            f"CASE WHEN {condition} THEN {size(_INDEX_ENTRY_BYTES, keys)} ELSE 0 END"
            for indexed, condition, keys in indexes
            if indexed == table
        )
        total = f"sum({' + '.join([size(_ROW_BYTES, columns), *entries])})"
        is_message = _IS_MESSAGE if "event_id" in columns else "false"
        queries.append(f"SELECT '{table}', {total}, {total} FILTER (WHERE {is_message}) FROM {table}")
    return server.sql("SET jit = off; " + " UNION ALL ".join(queries))


def _sqlite(server: Database) -> list[tuple[str, int | None, int | None]]:
    rows = []
    for table, total in server.sql(
        "SELECT tbl_name, sum(payload) FROM dbstat JOIN sqlite_master USING (name) GROUP BY 1"
    ):
        has_events = total and server.sql("SELECT 1 FROM pragma_table_info(?) WHERE name = 'event_id'", table)
        share = server.sql(f"SELECT avg({_IS_MESSAGE}) FROM {table}")[0][0] if has_events else 0
        rows.append((table, total, round(total * (share or 0))))
    return rows
