"""Our prekeys (`prekeys`, `used_handshakes`), and other devices' (`rotating_keys`, `withdrawn_keys`)."""

from collections.abc import Iterable
from typing import NamedTuple

from ..base import wire
from ..base.wire import KeyKind
from .database import LIST, Tables, as_list, placeholders


class OwnPrekey(NamedTuple):
    id: bytes
    kind: int
    suite: int
    # The module upload that held a one-time key. None on the stock route.
    serial: int | None
    created: int
    retired: int | None
    secret: bytes
    hash: bytes


_COLUMNS = ", ".join(OwnPrekey._fields)


class PrekeyRows(Tables):
    def get(self, key_id: bytes) -> OwnPrekey | None:
        rows = self._db.run(f"SELECT {_COLUMNS} FROM prekeys WHERE id = ?", key_id)
        return OwnPrekey._make(rows[0]) if rows else None

    def add(self, keys: Iterable[OwnPrekey]) -> None:
        self._db.run_many(f"INSERT INTO prekeys ({_COLUMNS}) VALUES ({placeholders(_COLUMNS)})", keys)

    def delete(self, key_id: bytes) -> None:
        self._delete("id = ?", key_id)

    def delete_unawaited(self) -> None:
        self._delete("kind = ? AND id NOT IN (SELECT prekey FROM awaited)", KeyKind.REQUEST)

    def delete_retired(self, before: int) -> None:
        self._delete("retired < ?", before)

    def has_retired(self, before: int, since: int = 0) -> bool:
        return self._db.exists("SELECT 1 FROM prekeys WHERE retired < ? AND retired >= ?", before, since)

    def rotating_ids(self) -> list[bytes]:
        """Newest first."""
        return self._db.column("SELECT id FROM prekeys WHERE kind = ? ORDER BY rowid DESC", KeyKind.ROTATING)

    def offered(self, *, via_module: bool) -> list[tuple[int, int | None]]:
        """The date and serial of each one-time key that a route may still hold."""
        sql = "SELECT created, serial FROM prekeys WHERE kind = ? AND retired IS NULL AND (serial IS NOT NULL) = ?"
        return self._db.run(sql, KeyKind.ONE_TIME, via_module)

    def retire_stock(self, now: int) -> None:
        self._retire(now, "kind = ? AND serial IS NULL", KeyKind.ONE_TIME)

    def retire_module(self, now: int, through_serial: int) -> None:
        self._retire(now, "serial <= ?", through_serial)

    def retire_rotating(self, now: int, but: bytes) -> None:
        self._retire(now, "kind = ? AND id != ?", KeyKind.ROTATING, but)

    def retire_one_time(self, now: int, created_before: int) -> None:
        self._retire(now, "kind = ? AND created < ?", KeyKind.ONE_TIME, created_before)

    def has_unattested(self) -> bool:
        return self._db.exists("SELECT 1 FROM prekeys WHERE retired IS NULL AND NOT attested")

    def hashes_in_use(self) -> list[bytes]:
        return self._db.column("SELECT hash FROM prekeys WHERE retired IS NULL ORDER BY hash")

    def mark_attested(self, hashes: Iterable[bytes]) -> None:
        self._db.run_many("UPDATE prekeys SET attested = 1 WHERE hash = ?", ((digest,) for digest in hashes))

    def was_handshake_used(self, channel_id: bytes) -> bool:
        return self._db.exists("SELECT 1 FROM used_handshakes WHERE channel = ?", channel_id)

    def note_handshake(self, channel_id: bytes, key_id: bytes) -> None:
        self._db.run("INSERT INTO used_handshakes (channel, prekey) VALUES (?, ?)", channel_id, key_id)

    def _retire(self, now: int, condition: str, *parameters: object) -> None:
        self._db.run(f"UPDATE prekeys SET retired = ? WHERE retired IS NULL AND {condition}", now, *parameters)

    def _delete(self, condition: str, *parameters: object) -> None:
        with self._db.transaction():
            if self._db.count_changes(f"DELETE FROM prekeys WHERE {condition}", *parameters):
                self._db.scrub_after_commit()


class RotatingKey(NamedTuple):
    device: int
    created: int
    # Both are None when we know only a date that the next key must reach.
    key_id: bytes | None
    prekey: bytes | None
    via_module: bool


_ROTATING = ", ".join(RotatingKey._fields)


class RotatingKeyRows(Tables):
    def of(self, devices: Iterable[int]) -> dict[int, RotatingKey]:
        rows = self._db.run(f"SELECT {_ROTATING} FROM rotating_keys WHERE device IN {LIST}", as_list(devices))
        return {row[0]: RotatingKey._make(row) for row in rows}

    def usable(self, devices: Iterable[int]) -> list[tuple[int, bytes, int, bool]]:
        """The device, the prekey, its suite, and whether it came from the module."""
        return self._db.run(
            f"""SELECT device, prekey, suite, via_module FROM rotating_keys JOIN devices ON id = device
                WHERE device IN {LIST} AND prekey NOT NULL""",
            as_list(devices),
        )

    def save(self, keys: Iterable[RotatingKey]) -> None:
        self._db.run_many(f"REPLACE INTO rotating_keys ({_ROTATING}) VALUES ({placeholders(_ROTATING)})", keys)

    def forget(self, devices: Iterable[int], created_before: int) -> None:
        self._db.run(
            f"UPDATE rotating_keys SET prekey = NULL, via_module = 0 WHERE device IN {LIST} AND created < ?",
            *(as_list(devices), created_before),
        )

    def withdrawn(self, devices: Iterable[int]) -> dict[int, list[bytes]]:
        rows = self._db.run(f"SELECT device, key_ids FROM withdrawn_keys WHERE device IN {LIST}", as_list(devices))
        return {device: wire.short_ids(key_ids) for device, key_ids in rows}

    def set_withdrawn(self, device: int, key_ids: list[bytes]) -> None:
        self._db.run("REPLACE INTO withdrawn_keys (device, key_ids) VALUES (?, ?)", device, b"".join(key_ids))
