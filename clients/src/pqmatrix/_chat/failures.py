"""Sorts failures into those that the chat survives, and those that end it."""

from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import nio

from .._session.errors import Cause, Failure, as_failures, ok

T = TypeVar("T")


class ChatError(Exception):
    """The chat cannot go on. It is not a `Failure`, so that nothing which survives those catches it."""

    def __init__(self, message: str, cause: Cause = Cause.FAILED) -> None:
        super().__init__(message)
        self.cause = cause


@contextmanager
def sorting_failures() -> Iterator[None]:
    """Raises `ChatError` if the login has ended or the store has failed, and `Failure` for the rest."""
    try:
        with as_failures():
            yield
    except Failure as failure:
        if failure.cause in (Cause.LOGIN, Cause.STORE):
            raise ChatError(failure.brief, failure.cause) from None
        raise


async def answer(request: Awaitable[T | nio.ErrorResponse]) -> T:
    with sorting_failures():
        return ok(await request)
