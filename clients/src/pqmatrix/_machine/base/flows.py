"""Requests out, responses in."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import quote

import msgspec

from . import limits
from .wire import MALFORMED

T = TypeVar("T")


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    body: bytes | None = None
    content_type: str = "application/json"
    # Whether the driver may send it again after a lost connection or a 429.
    may_repeat: bool = True

    def __str__(self) -> str:
        return f"{self.method} {self.path.partition('?')[0]}"


@dataclass(frozen=True)
class Response:
    """A driver that got no answer reports status 0."""

    status: int
    body: bytes = b""


# Asks for nothing. It lets an event loop do other work in the middle of a long computation.
PAUSE = Request("", "")

Flow = Generator[Request, Response, T]


class _ErrorBody(msgspec.Struct):
    errcode: str = "M_UNKNOWN"
    error: str = "no usable answer"
    retry_after_ms: int | None = None


class RequestFailed(Exception):
    def __init__(
        self, message: str, status: int = 0, errcode: str = "M_UNKNOWN", retry_after_ms: int | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.errcode = errcode
        self.retry_after_ms = retry_after_ms
        # Whether the status is that of a request, and not of a check of our own.
        self.was_sent = False

    @classmethod
    def of(cls, request: Request, response: Response) -> "RequestFailed":
        try:
            body = msgspec.json.decode(response.body, type=_ErrorBody)
        except MALFORMED:
            body = _ErrorBody()
        message = f"{request} failed with status {response.status}: {body.error!r}"
        error = cls(message, response.status, body.errcode, body.retry_after_ms)
        error.was_sent = True
        return error


def client_path(*parts: str) -> str:
    return "/_matrix/client/v3/" + "/".join(quote(part, safe="") for part in parts)


def call(method: str, path: str, body: object, shape: type[T], *, may_repeat: bool = True) -> Flow[T]:
    """Call a JSON endpoint. A server error is tried again at once if that is safe."""
    request = Request(method, path, None if body is None else msgspec.json.encode(body), may_repeat=may_repeat)
    for _ in range(limits.REQUEST_TRIES if may_repeat else 1):
        response = yield request
        if response.status < 500:
            break
    if response.status != 200:
        raise RequestFailed.of(request, response)
    try:
        return msgspec.json.decode(response.body, type=shape)
    except MALFORMED as error:
        raise RequestFailed(f"{request} gave a malformed answer: {error}") from error


def batches(items: Sequence[T], size: int = limits.BATCH) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
