"""Runs our transactions on Synapse's connection pool, once the tables are migrated."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from synapse.logging.context import PreserveLoggingContext
from synapse.module_api import LoggingTransaction, ModuleApi, make_deferred_yieldable
from synapse.module_api.errors import Codes, SynapseError
from synapse.storage.engines import PostgresEngine
from synapse.storage.engines._base import IsolationLevel
from twisted.internet.defer import Deferred, DeferredLock, DeferredSemaphore

from ._migrate import migrate
from ._sql import Transaction

logger = logging.getLogger(__name__)
T = TypeVar("T")
_RETRY_MS = 30_000
# Synapse's usual pool has 10, and our transactions can wait for each other's row locks.
_CONNECTIONS = 4


class Database:
    def __init__(self, api: ModuleApi) -> None:
        self._api = api
        self._migrating = DeferredLock()
        self._connections = DeferredSemaphore(_CONNECTIONS)
        self._callers: WeakValueDictionary[str, DeferredLock] = WeakValueDictionary()
        self._is_migrated = False
        self._retry_at = 0

    async def run(self, name: str, work: Callable[..., T], *arguments: object, caller: str = "") -> T:
        """Each caller runs one transaction at a time, so a flood of requests delays mostly its own."""
        await self.ready()
        async with self.holding(self._callers.setdefault(caller, DeferredLock())), self.holding(self._connections):
            return await self._interact(name, work, *arguments)

    async def ready(self) -> None:
        if not await self.is_ready():
            raise SynapseError(503, "The pqmatrix tables are not ready; see the server's log", Codes.UNKNOWN)

    async def is_ready(self) -> bool:
        """Listeners open before a migration ends, so everything waits here. A failure is tried again later."""
        if self._is_migrated:
            return True
        async with self.holding(self._migrating):
            if not self._is_migrated and self._api.get_current_time_msec() >= self._retry_at:
                try:
                    logger.info("The pqmatrix tables are at version %d", await self._interact("migrate", migrate))
                    self._is_migrated = True
                except Exception as error:
                    logger.error("pqmatrix is off, and clients use the stock route. Cannot migrate: %s", error)
                    self._retry_at = self._api.get_current_time_msec() + _RETRY_MS
        return self._is_migrated

    @asynccontextmanager
    async def holding(self, lock: DeferredLock | DeferredSemaphore) -> AsyncIterator[None]:
        turn: Deferred[Any] = lock.acquire()
        must_wait = not turn.called
        await make_deferred_yieldable(turn)
        try:
            if must_wait:
                # A release resumes the next waiter at once, so a long queue would overflow the stack.
                await self._api.sleep(0)
            yield
        finally:
            with PreserveLoggingContext():
                lock.release()

    async def _interact(self, name: str, work: Callable[..., T], *arguments: object) -> T:
        now = self._api.get_current_time_msec()

        def in_transaction(cursor: LoggingTransaction, /, **_: Any) -> T:
            is_postgres = isinstance(cursor.database_engine, PostgresEngine)
            return work(Transaction(cursor, is_postgres, now), *arguments)

        # Synapse's default, REPEATABLE READ, fails a transaction that waited for a row lock.
        return await self._api.run_db_interaction(
            f"pqmatrix_{name}", in_transaction, isolation_level=IsolationLevel.READ_COMMITTED
        )
