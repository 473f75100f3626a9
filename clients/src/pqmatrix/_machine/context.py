"""What every part of the machine shares: the store, the keyring, the settings and the clock."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from .._core import CryptoError, Descriptor, Keyring
from .._types import SUITES, Settings, StoreError, strength
from .base import limits
from .base.flows import PAUSE, Flow
from .base.wire import MALFORMED, Origin
from .store.database import LIST, Store, as_list

logger = logging.getLogger("pqmatrix")

# Stretching a key that everyone knows would only slow the start.
PUBLIC_PICKLE_KEYS = ("", "DEFAULT_KEY")


@dataclass
class Context:
    store: Store
    keyring: Keyring
    me: Descriptor
    settings: Settings
    clock: Callable[[], float]
    # To-device events for the application, in the shape that they have after Olm decryption.
    notices: deque[dict[str, Any]] = field(default_factory=lambda: deque(maxlen=10_000))
    # Set by a driver that understands PAUSE.
    takes_pauses: bool = False

    @property
    def min_strength(self) -> int:
        return strength(SUITES[self.settings.min_kem])

    @property
    def origin(self) -> Origin:
        return Origin(self.me.user_id, self.me.curve25519, self.me.ed25519)

    def now(self) -> int:
        return int(self.clock() * 1000)

    def elapsed(self, since: int) -> int:
        """Absolute, so that a clock which was set back cannot postpone anything for long."""
        return abs(self.now() - since)

    def pause(self) -> Flow[None]:
        """As during any request, a sync may be applied meanwhile."""
        if self.takes_pauses:
            yield PAUSE

    @contextmanager
    def undoing_notices(self) -> Iterator[None]:
        """The notices of a transaction that fails would be given again when it is repeated."""
        count = len(self.notices)
        try:
            yield
        except BaseException:
            while len(self.notices) > count:
                self.notices.pop()
            raise

    @contextmanager
    def skipping_bad_input(self, what: str, sender: object) -> Iterator[None]:
        """Input that fails a check is logged, and everything done for it is undone."""
        try:
            with self.store.transaction():
                yield
        except MALFORMED as error:
            logger.warning("Skipping %s from %r: %.200r", what, sender, str(error))

    def allow(self, name: str, rate: limits.Rate) -> bool:
        """Count one use of a rate limit, unless it is used up."""
        count, since = self._counter(name)
        if self.elapsed(since) >= rate.per:
            count, since = 0, self.now()
        if count < rate.times:
            self.store.run("REPLACE INTO counters VALUES (?, ?, ?)", name, count + 1, since)
        return count < rate.times

    def retry_after(self, name: str, rate: limits.Rate) -> int:
        """How long until a rate limit allows the next use."""
        count, since = self._counter(name)
        return max(0, rate.per - self.elapsed(since)) if count >= rate.times else 0

    def is_backing_off(self, name: str) -> bool:
        return self._must_wait(*self._counter(name))

    def backing_off(self, names: Iterable[str]) -> set[str]:
        rows = self.store.run(f"SELECT * FROM counters WHERE name IN {LIST}", as_list(names))
        return {name for name, failures, since in rows if self._must_wait(failures, since)}

    def record_attempt(self, name: str, *, failed: bool) -> None:
        if failed:
            self.store.run("REPLACE INTO counters VALUES (?, ?, ?)", name, self._counter(name)[0] + 1, self.now())
        else:
            self.record_successes([name])

    def record_successes(self, names: Iterable[str]) -> None:
        self.store.run(f"DELETE FROM counters WHERE name IN {LIST}", as_list(names))

    def stop_backing_off(self, prefix: str) -> None:
        self.store.run("DELETE FROM counters WHERE substr(name, 1, ?) = ?", len(prefix), prefix)

    def _must_wait(self, failures: int, since: int) -> bool:
        """The first failure is retried at once; after that the wait doubles."""
        return failures > 1 and self.elapsed(since) < min(
            limits.BACKOFF_FIRST << min(failures - 2, 20), limits.BACKOFF_MAX
        )

    def _counter(self, name: str) -> tuple[int, int]:
        rows = self.store.run("SELECT count, since FROM counters WHERE name = ?", name)
        return (rows[0][0], rows[0][1]) if rows else (0, 0)


@dataclass
class Part:
    """A part of the machine. Its further fields are the parts that it uses."""

    _context: Context

    def __post_init__(self) -> None:
        self._store = self._context.store


def open_keyring(store: Store, user_id: str, device_id: str, pickle_key: str) -> Keyring | None:
    """Returns None for a new store."""
    locked = store.get("keyring")
    if locked is None:
        return None
    try:
        keyring = Keyring.unlock(locked, pickle_key)
    except CryptoError:
        raise StoreError(f"The pickle key does not open {store.path}") from None
    owner = keyring.device
    if (owner.user_id, owner.device_id) != (user_id, device_id):
        raise StoreError(f"{store.path} belongs to device {owner.device_id} of {owner.user_id}")
    return keyring


def lock_keyring(keyring: Keyring, pickle_key: str) -> bytes:
    return keyring.lock(pickle_key, 1 if pickle_key in PUBLIC_PICKLE_KEYS else limits.PICKLE_KEY_ROUNDS)
