"""Runs our transactions on Synapse's connection pool, once the tables are migrated."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

from synapse.module_api import LoggingTransaction, ModuleApi, make_deferred_yieldable
from synapse.module_api.errors import Codes, SynapseError
from synapse.storage.engines import PostgresEngine
from synapse.storage.engines._base import IsolationLevel
from twisted.internet.defer import DeferredLock

from ._migrate import migrate
from ._sql import Transaction

logger = logging.getLogger(__name__)
T = TypeVar("T")


class Database:
    def __init__(self, api: ModuleApi) -> None:
        self._api = api
        self._migrating = DeferredLock()
        self._is_migrated = False

    async def run(self, name: str, work: Callable[..., T], *arguments: object) -> T:
        await self.ready()
        return await self._interact(name, work, *arguments)

    async def ready(self) -> None:
        """Listeners open before a migration ends, so everything waits here. A failure is tried again."""
        if self._is_migrated:
            return
        await make_deferred_yieldable(self._migrating.acquire())
        try:
            if not self._is_migrated:
                logger.info("The pqmatrix tables are at version %d", await self._interact("migrate", migrate))
                self._is_migrated = True
        except Exception as error:
            logger.exception("Could not migrate the pqmatrix tables")
            raise SynapseError(503, "The pqmatrix tables are not ready; see the server's log", Codes.UNKNOWN) from error
        finally:
            self._migrating.release()

    async def _interact(self, name: str, work: Callable[..., T], *arguments: object) -> T:
        now = self._api.get_current_time_msec()

        def in_transaction(cursor: LoggingTransaction, /, **_: Any) -> T:
            is_postgres = isinstance(cursor.database_engine, PostgresEngine)
            return work(Transaction(cursor, is_postgres, now), *arguments)

        # Synapse's default, REPEATABLE READ, fails a transaction that waited for a row lock.
        return await self._api.run_db_interaction(
            f"pqmatrix_{name}", in_transaction, isolation_level=IsolationLevel.READ_COMMITTED
        )
