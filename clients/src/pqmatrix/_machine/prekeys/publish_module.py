"""Our keys in the module.

The module repeats the serial number of our last upload. One that we never sent means that this store
is an old copy; one below the last that it confirmed means that its database is.
"""

from ..base import limits
from ..base.flows import Flow, RequestFailed
from ..context import Context, logger
from ..homeserver.module_api import KeyCount, ModuleApi
from .ours import Prekeys


class ModulePublisher:
    def __init__(self, context: Context, prekeys: Prekeys, module: ModuleApi) -> None:
        self._context = context
        self._store = context.store
        self._prekeys = prekeys
        self._module = module
        # Our estimate of the unclaimed keys. None asks for a count.
        self._remaining: int | None = None

    @property
    def has_rotating_key(self) -> bool:
        return bool(self._store.get("module_rotating_id") == self._prekeys.rotating.id)

    def recount(self) -> None:
        self._remaining = None

    def note_key_used(self) -> None:
        if self._remaining:
            self._remaining -= 1

    def note_last_resort(self) -> None:
        self._store.set(module_pool=min(self._pool() + limits.POOL_GROWTH, limits.POOL_MAX))

    @property
    def is_due(self) -> bool:
        return self._module.is_present and (
            self._remaining is None
            or self._remaining <= self._pool() // 2
            or not self.has_rotating_key
            or bool(self._store.get("withdraw_module"))
        )

    def publish(self) -> Flow[None]:
        count = yield from self._module.count()
        self._check_agreement(count)
        rotating = self._prekeys.rotating
        count = yield from self._retire(count)
        missing = self._pool() - count.one_time_keys if count.one_time_keys <= self._pool() // 2 else 0
        if missing and not self._context.allow("module refill", limits.REFILLS):
            missing = 0
        has_rotating_key = count.rotating_key_id == rotating.id
        if missing or not has_rotating_key:
            with self._store.transaction():
                serial = self._store.get("serial_sent", 0) + 1
                self._store.set(serial_sent=serial)
                keys = [key.encoded for key in self._prekeys.create_one_time(missing, serial)]
            count = yield from self._module.upload(serial, keys, None if has_rotating_key else rotating.encoded)
            if (count.serial, count.rotating_key_id) != (serial, rotating.id):
                raise RequestFailed("The module did not take our keys")
        self._store.set(serial_confirmed=count.serial, module_rotating_id=rotating.id)
        self._remaining = count.one_time_keys

    def _check_agreement(self, count: KeyCount) -> None:
        sent = self._store.get("serial_sent", 0)
        is_known_serial = self._store.get("serial_confirmed", 0) <= count.serial <= sent
        if is_known_serial and count.one_time_keys <= len(self._prekeys.offered(via_module=True)):
            return
        with self._store.transaction():
            if self._context.allow("replace prekeys", limits.KEY_REPLACEMENTS):
                logger.warning("The module and this store disagree about our keys; replacing them")
                self._prekeys.replace_all()
            self._store.set(withdraw_module=True, serial_sent=max(sent, count.serial), serial_confirmed=count.serial)

    def _retire(self, count: KeyCount) -> Flow[KeyCount]:
        generation = self._prekeys.rotating.id
        withdraw_all = self._store.get("withdraw_module")
        aged = [
            serial or 0
            for created, serial in self._prekeys.offered(via_module=True)
            if self._context.elapsed(created) >= limits.ONE_TIME_KEY_REPLACE_AGE
        ]
        through = self._store.get("serial_sent", 0) if withdraw_all else max(aged, default=0)
        if through:
            count = yield from self._module.retire(through)
        with self._store.transaction():
            self._prekeys.retire_module(through)
            self._store.set(withdraw_module=generation != self._prekeys.rotating.id)
            if aged:
                self._store.set(module_pool=self._pool() // 2)
        return count

    def _pool(self) -> int:
        return min(max(int(self._store.get("module_pool", 0)), limits.POOL_MIN), self._module.max_keys)
