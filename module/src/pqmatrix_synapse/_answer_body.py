"""Receives the body of another server's answer, up to a size."""

from typing import Any

from twisted.internet.defer import Deferred
from twisted.internet.protocol import Protocol, connectionDone
from twisted.python.failure import Failure
from twisted.web.client import ResponseDone
from twisted.web.http import PotentialDataLoss


class AnswerBody(Protocol):
    """`received` gives the body. Passing the limit closes the connection, and so does cancelling `received`."""

    transport: Any

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._data = bytearray()
        self.received: Deferred[bytes] = Deferred(lambda _: self.transport.stopProducing())

    def dataReceived(self, data: bytes) -> None:
        if self.received.called:
            return
        self._data += data
        if len(self._data) > self._max_bytes:
            self.transport.stopProducing()
            self.received.errback(ValueError(f"the answer is over the limit of {self._max_bytes:,} bytes"))

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        data, self._data = self._data, bytearray()
        if self.received.called:
            return
        # An answer that declares no length ends with its connection.
        if reason.check(ResponseDone, PotentialDataLoss):
            self.received.callback(bytes(data))
        else:
            self.received.errback(reason)
