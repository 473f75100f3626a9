"""The secrets of our own post-quantum prekeys, from creation to deletion."""

from collections.abc import Iterable
from typing import NamedTuple

from ..._types import SUITES
from ..base import kems, limits, wire
from ..base.wire import KeyKind
from ..context import Context, logger


class Published(NamedTuple):
    id: bytes
    encoded: bytes


class OwnPrekey(NamedTuple):
    id: bytes
    kind: int
    serial: int | None
    suite: int
    secret: bytes


class Prekeys:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = context.store
        self._suite = SUITES[context.settings.kem]

    def get(self, key_id: bytes) -> OwnPrekey | None:
        rows = self._store.run("SELECT id, kind, serial, suite, secret FROM prekeys WHERE id = ?", key_id)
        return OwnPrekey(*rows[0]) if rows else None

    def find(self, key_id: bytes) -> OwnPrekey | None:
        """An unknown id means that the server hands out keys which this store has lost, as after a restore."""
        prekey = self.get(key_id)
        if not prekey and self._context.allow("replace prekeys", limits.KEY_REPLACEMENTS):
            logger.warning("A peer used a prekey that this store does not hold; replacing the published ones")
            self.replace_all()
        return prekey

    def consume(self, key_id: bytes) -> None:
        self._store.run("DELETE FROM prekeys WHERE id = ?", key_id)
        self._store.scrub_after_commit()

    def create_one_time(self, count: int, serial: int | None) -> list[Published]:
        """Saved before they are published, and offered once: a second upload could revive a claimed key."""
        return self._create(KeyKind.ONE_TIME, self._suite, count, self._context.now(), serial=serial)

    def create_for_request(self, wants: Iterable[int] = (), device: int | None = None) -> bytes:
        """A key for that device's answers to these wants."""
        now = self._context.now()
        suite = kems.for_requests(self._suite)
        [key] = self._create(KeyKind.REQUEST, suite, 1, now, retired=now + limits.PENDING_LIFETIME)
        # A want can have been met since the request was planned.
        self._store.run_many(
            "INSERT INTO awaited SELECT id, ?, ? FROM wants WHERE id = ?", ((key.id, device, want) for want in wants)
        )
        return key.encoded

    def delete_unawaited(self) -> None:
        """A request's secret opens the recorded answer, so it goes as soon as no answer is needed."""
        with self._store.transaction():
            self._store.run(
                "DELETE FROM prekeys WHERE kind = ? AND id NOT IN (SELECT prekey FROM awaited)", KeyKind.REQUEST
            )
            self._store.scrub_after_commit()

    @property
    def rotating(self) -> Published:
        return Published(self._store.get("rotating_id"), self._store.get("rotating_key"))

    @property
    def rotating_date(self) -> int:
        return int(self._store.get("rotating_date", 0))

    @property
    def is_rotation_due(self) -> bool:
        has_other_suite = self._store.get("suite") != self._suite
        age = self._context.elapsed(self._store.get("rotated_at", self.rotating_date))
        return has_other_suite or age >= limits.ROTATING_KEY_PERIOD

    @property
    def withdrawn(self) -> list[bytes]:
        """The rotating keys that had been replaced when we last rekeyed a room."""
        return wire.short_ids(self._store.get("withdrawn_rotating_ids"))

    def withdraw_former(self) -> None:
        self._store.set(withdrawn_rotating_ids=b"".join(self._former_rotating()))

    def _former_rotating(self) -> list[bytes]:
        """Newest first. A thief may hold one whose secret we have long deleted."""
        held = self._store.column("SELECT id FROM prekeys WHERE kind = ? ORDER BY rowid DESC", KeyKind.ROTATING)
        known = dict.fromkeys(held + wire.short_ids(self._store.get("former_rotating_ids")))
        known.pop(self.rotating.id, None)
        return list(known)[: limits.LISTED_WITHDRAWN_KEYS]

    def rotate_if_due(self) -> None:
        if self._store.get("suite") != self._suite and self.rotating_date:
            self.replace_all()
        elif self.is_rotation_due:
            self._rotate()

    def replace_all(self) -> None:
        """Make a new rotating key, and have both routes withdraw their one-time keys."""
        with self._store.transaction():
            self._rotate()
            self._store.set(withdraw_stock=True, withdraw_module=True)

    def _rotate(self) -> None:
        now = self._context.now()
        # Peers take only a later date, so ours never goes back, whatever the clock does.
        date = max(now, self.rotating_date + 1)
        with self._store.transaction():
            [key] = self._create(KeyKind.ROTATING, self._suite, 1, date)
            self._store.set(rotating_id=key.id, rotating_key=key.encoded, rotating_date=date, suite=self._suite)
            self._store.set(rotated_at=now, former_rotating_ids=b"".join(self._former_rotating()))

    def offered(self, *, via_module: bool) -> list[tuple[int, int | None]]:
        """The date and serial of each one-time key that a route may still hold."""
        sql = "SELECT created, serial FROM prekeys WHERE kind = ? AND retired IS NULL AND (serial IS NOT NULL) = ?"
        return [(row[0], row[1]) for row in self._store.run(sql, KeyKind.ONE_TIME, via_module)]

    def retire_stock(self) -> None:
        self._retire("kind = ? AND serial IS NULL", KeyKind.ONE_TIME)

    def retire_module(self, through: int) -> None:
        self._retire("serial <= ?", through)

    def retire_old_rotating(self) -> None:
        self._retire("kind = ? AND id != ?", KeyKind.ROTATING, self.rotating.id)

    def retire_expired(self) -> None:
        self._retire("kind = ? AND created < ?", KeyKind.ONE_TIME, self._context.now() - limits.ONE_TIME_KEY_LIFETIME)

    def has_outlived_secrets(self) -> bool:
        return bool(self._store.run("SELECT 1 FROM prekeys WHERE retired < ? LIMIT 1", self._grace_start()))

    def delete_outlived_secrets(self) -> None:
        """Only for a device that has just drained its mail."""
        with self._store.transaction():
            self._store.run("DELETE FROM prekeys WHERE retired < ?", self._grace_start())
            self._store.scrub_after_commit()

    def _grace_start(self) -> int:
        return self._context.now() - limits.SECRET_GRACE

    def _retire(self, condition: str, *parameters: object) -> None:
        self._store.run(
            f"UPDATE prekeys SET retired = ? WHERE retired IS NULL AND {condition}", self._context.now(), *parameters
        )

    def _create(
        self, kind: KeyKind, suite: int, count: int, date: int, serial: int | None = None, retired: int | None = None
    ) -> list[Published]:
        keys = (
            self._context.keyring.create_prekeys(self._store.get("account"), kind, suite, date, count)
            if count > 0
            else []
        )
        self._store.run_many(
            "INSERT INTO prekeys VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0)",
            (
                (key_id, kind, suite, serial, date, retired, secret, wire.labelled_hash("prekey", public))
                for key_id, public, secret in keys
            ),
        )
        return [Published(key_id, encoded) for key_id, encoded, _ in keys]
