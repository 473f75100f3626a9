"""Rate limits and back-offs. They are stored, so a client that restarts often keeps them."""

from collections.abc import Callable

from .._types import VaultError
from .base import limits
from .base.flows import Flow, RequestFailed
from .base.log import logger
from .store import Store


class Throttles:
    def __init__(self, store: Store, now: Callable[[], int]) -> None:
        self._counters, self._now = store.counters, now

    def allow(self, name: str, rate: limits.Rate) -> bool:
        """Count one use of a rate limit, unless it is used up."""
        count, since = self._counters.get(name)
        if abs(self._now() - since) >= rate.per:
            count, since = 0, self._now()
        if count < rate.times:
            self._counters.set(name, count + 1, since)
        return count < rate.times

    def retry_after(self, name: str, rate: limits.Rate) -> int:
        """How long until a rate limit allows the next use."""
        count, since = self._counters.get(name)
        return max(0, rate.per - abs(self._now() - since)) if count >= rate.times else 0

    def is_backing_off(self, name: str) -> bool:
        return self.must_wait(*self._counters.get(name))

    def record_attempt(self, name: str, *, failed: bool) -> None:
        if failed:
            self._counters.set(name, self._counters.get(name)[0] + 1, self._now())
        else:
            self._counters.clear(name)

    def backing_off(self, task: str, flow: Flow[object]) -> Flow[None]:
        """Run a task that nobody asked for, unless it has lately kept failing. A failure is logged."""
        if self.is_backing_off(task):
            return
        try:
            yield from flow
        except (RequestFailed, VaultError) as error:
            logger.warning("The %s will be tried again: %s", task, error)
            self.record_attempt(task, failed=True)
        else:
            self.record_attempt(task, failed=False)

    def must_wait(self, failures: int, since: int, longest: int = limits.BACKOFF_MAX) -> bool:
        """The first failure is retried at once; after that the wait doubles."""
        return failures > 1 and abs(self._now() - since) < min(limits.BACKOFF_FIRST << min(failures - 2, 20), longest)
