"""Rate limits, counted in each process, as Synapse's own are."""

import threading
from collections import OrderedDict

_HOUR_MS = 3600 * 1000
_MAX_BUCKETS = 200_000


class HourlyLimiter:
    """Token buckets that refill in an hour. Transactions call it from several threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._buckets: OrderedDict[object, tuple[float, int]] = OrderedDict()

    def take(self, now: int, limits: dict[object, int]) -> bool:
        """Take one token from each of the named buckets, or none if any is empty."""
        with self._lock:
            used = {name: self._used(name, limit, now) + 1 for name, limit in limits.items()}
            if any(used[name] > limit for name, limit in limits.items()):
                return False
            for name, count in used.items():
                self._buckets[name] = (count, now)
                self._buckets.move_to_end(name)
            while len(self._buckets) > _MAX_BUCKETS:
                self._buckets.popitem(last=False)
            return True

    def _used(self, name: object, limit: int, now: int) -> float:
        count, since = self._buckets.get(name, (0, now))
        return max(0, count - max(0, now - since) * limit / _HOUR_MS)
