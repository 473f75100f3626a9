"""Turns nio's several ways to fail into two: one that the chat survives, and one that ends it."""

from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import aiohttp
import nio

from .._nio.health import http_status
from .._session.files import FileError
from .._session.login import LOGIN_ENDED_CODES
from .._session.outages import outage
from .._session.verification import VerificationError
from .._types import StoreError

T = TypeVar("T")


class ChatError(Exception):
    """The chat cannot go on. The message is one line."""


class LoginEnded(ChatError):
    def __init__(self) -> None:
        super().__init__("The server no longer accepts this login. Log in again.")


class StoreFailed(ChatError):
    pass


class Failure(Exception):
    """Something did not work. The message says why, and may hold others' text."""


@contextmanager
def as_failure() -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientError, TimeoutError):
        raise Failure("The server cannot be reached") from None
    except StoreError as error:
        raise StoreFailed(str(error)) from None
    except (nio.LocalProtocolError, nio.EncryptionError, FileError, VerificationError) as error:
        raise Failure(str(error)) from None


async def answer(request: Awaitable[T | nio.ErrorResponse]) -> T:
    with as_failure():
        response = await request
    if not isinstance(response, nio.ErrorResponse):
        return response
    if response.status_code in LOGIN_ENDED_CODES:
        raise LoginEnded
    # The client's errors for requests of its own spell out a path, which tells a person nothing about an outage.
    if response.transport_response is None and (cause := outage(http_status(response))):
        raise Failure(f"The server {cause}")
    if response.status_code is None and isinstance(transport := response.transport_response, aiohttp.ClientResponse):
        raise Failure(f"The server's answer makes no sense (HTTP {transport.status})")
    raise Failure(response.message)
