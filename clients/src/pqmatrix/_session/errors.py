"""Cause codes, and the one line that goes with each failure."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto
from typing import TypeVar

import aiohttp
import nio

from .._nio.health import http_status
from .._types import CrossSigningError, StoreError, VaultError
from .files import FileError
from .login import LOGIN_ENDED_CODES
from .outages import outage
from .verification import VerificationError

T = TypeVar("T")


class Cause(Enum):
    """The kinds of failure that call for different reactions."""

    FAILED = auto()
    # The user's arguments, input or config are wrong.
    USAGE = auto()
    # There is no login, or it has ended.
    LOGIN = auto()
    # The server does not answer, or is down. Trying again later may work.
    UNREACHABLE = auto()
    STORE = auto()
    # Going on would not be safe.
    REFUSED = auto()


class Failure(Exception):
    def __init__(self, message: str, cause: Cause = Cause.FAILED) -> None:
        super().__init__(message)
        self.cause = cause


class Redirected(aiohttp.ClientError):
    pass


def ok(response: T | nio.ErrorResponse, action: str) -> T:
    """The response, unless it is an error. `action` completes "Cannot ..."."""
    if not isinstance(response, nio.ErrorResponse):
        return response
    if response.status_code in LOGIN_ENDED_CODES:
        raise Failure("The access token has expired or was revoked; run `pqmatrix login` again", Cause.LOGIN)
    if (status := http_status(response)) is not None and outage(status):
        raise refusal(action, status)
    wait = f"; try again in {response.retry_after_ms // 1000 + 1} s" if response.retry_after_ms else ""
    raise Failure(f"Cannot {action}: {response.message}{wait}")


def refusal(action: str, status: int) -> Failure:
    """For an error answer of which only the status counts."""
    if cause := outage(status):
        return Failure(f"Cannot {action}: the server {cause}", Cause.UNREACHABLE)
    return Failure(f"Cannot {action}: the server answered with status {status}")


def is_outage(error: Exception) -> bool:
    """Whether a vault's or cross-signing's error comes from a request that did not get through to the server."""
    request = error.__cause__
    return bool(getattr(request, "was_sent", False) and outage(getattr(request, "status", None)))


def unreachable(url: str, error: Exception) -> Failure:
    if isinstance(error, Redirected):
        cause = "it redirects elsewhere; log in at the final address"
    elif isinstance(error, aiohttp.ClientConnectorCertificateError):
        cause = "its certificate is not trusted; for a private authority, set SSL_CERT_FILE"
    elif isinstance(error, aiohttp.ClientSSLError):
        cause = "the TLS handshake failed; does it speak https?"
    elif isinstance(error, aiohttp.ClientConnectorError):
        cause = "no connection; is the address right, and the server running?"
    else:
        cause = "it did not answer in time" if isinstance(error, TimeoutError) else "the connection broke"
    return Failure(f"Cannot reach {url}: {cause}", Cause.UNREACHABLE)


@contextmanager
def reaching(url: str) -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientError, TimeoutError) as error:
        raise unreachable(url, error) from error


@contextmanager
def as_failures() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        raise Failure(str(error), Cause.STORE) from error
    except nio.OlmUnverifiedDeviceError as error:
        device = f"{error.device.user_id} {error.device.id}"
        raise Failure(f"A device is not verified; run `pqmatrix verify {device}`", Cause.REFUSED) from error
    except (nio.LocalProtocolError, VerificationError) as error:
        raise Failure(str(error), Cause.REFUSED) from error
    except (VaultError, CrossSigningError, FileError) as error:
        raise Failure(str(error), Cause.UNREACHABLE if is_outage(error) else Cause.FAILED) from error
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Failure(f"{error.filename}: {error.strerror}" if error.filename else str(error)) from error
