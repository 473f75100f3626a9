"""The label of each event that we send."""

from collections import OrderedDict
from typing import Any

from .._machine.wire import MARKER_FIELD
from .._types import Protection

_LOWEST_FIRST = [Protection.NONE, Protection.CLASSICAL, Protection.POST_QUANTUM]
_KEPT_TRANSACTIONS = 1000


class SentLabels:
    def __init__(self) -> None:
        self._by_transaction: OrderedDict[tuple[str, str], Protection] = OrderedDict()

    def note(self, room_id: str, tx_id: str, encrypted: dict[str, Any] | None) -> Protection:
        """`encrypted` is what the machine made of the content, or None if that goes out as it is.

        For a repeated transaction id the server keeps the first event, so the lowest label of all tries holds.
        """
        label = Protection.CLASSICAL if encrypted else Protection.NONE
        if encrypted and MARKER_FIELD in encrypted:
            label = Protection.POST_QUANTUM
        earlier = self._by_transaction.pop((room_id, tx_id), label)
        self._by_transaction[room_id, tx_id] = label = min(label, earlier, key=_LOWEST_FIRST.index)
        if len(self._by_transaction) > _KEPT_TRANSACTIONS:
            self._by_transaction.popitem(last=False)
        return label
