"""Users who only weigh on the database: each has one device, with a copy of a real device's published keys."""

from ..homeserver import Account, Homeserver

_PREFIX = "dormant"
_DORMANT = f"(SELECT user_id, device_id FROM devices WHERE user_id LIKE '@{_PREFIX}%') AS dormant"
_STOCK_TABLES = {
    "e2e_device_keys_json": "ts_added_ms, key_json",
    "e2e_one_time_keys_json": "algorithm, key_id, ts_added_ms, key_json",
    "e2e_fallback_keys_json": "algorithm, key_id, key_json, used",
}
_MODULE_TABLES = {"pqmatrix_devices": "identity, serial, rotating_key_id, rotating_key, updated_ts"}


def add_dormant_users(server: Homeserver, count: int, model: Account) -> None:
    server.provision(f"{_PREFIX}{number:06}" for number in range(count))
    tables = _STOCK_TABLES | (_MODULE_TABLES if server.has_module else {})
    for table, columns in tables.items():
        server.sql(
            f"""INSERT INTO {table} (user_id, device_id, {columns}) SELECT dormant.*, {columns}
                FROM {_DORMANT}, {table} AS model WHERE model.user_id = ? AND model.device_id = ?""",
            *model[:2],
        )
    if server.has_module:
        server.sql(
            f"""INSERT INTO pqmatrix_one_time_keys (device, serial, key_size, remaining, created_ts, keys)
                SELECT dormant.id, model.serial, key_size, remaining, created_ts, keys
                FROM pqmatrix_devices AS dormant, pqmatrix_one_time_keys AS model
                WHERE dormant.user_id LIKE '@{_PREFIX}%'
                AND device = (SELECT id FROM pqmatrix_devices WHERE user_id = ? AND device_id = ?)""",
            *model[:2],
        )
    # Without this, the planner would take these tables for empty.
    for table in ("users", "devices", "access_tokens", *tables):
        server.sql(f"ANALYZE {table}")
