"""Bounds what locust's HTTP client takes in.

The client has no limits of its own. It reads the headers, and an error's whole body, before its caller sees
anything, so the bytes are counted where they enter its parser.
"""

import geventhttpclient.client
from geventhttpclient.response import HTTPSocketPoolResponse

from .. import limits


class _BoundedResponse(HTTPSocketPoolResponse):
    _received = 0

    def feed(self, data: str | bytes) -> None:
        self._received += len(data)
        if self._received > limits.ANSWER_BYTES:
            raise limits.too_large("its answer", limits.ANSWER_BYTES)
        if self._received > limits.ANSWER_HEAD_BYTES and not self.headers_complete:
            raise limits.too_large("the head of its answer", limits.ANSWER_HEAD_BYTES)
        super().feed(data)
        # The client would unpack it whole, to any size.
        if str(self.get("content-encoding", "identity")).lower() != "identity":
            raise limits.LimitError("its answer is compressed, though the request ruled that out")


def bound_responses() -> None:
    """Applies to the whole process, since the client has no setting for the class."""
    geventhttpclient.client.HTTPSocketPoolResponse = _BoundedResponse  # type: ignore[attr-defined]
