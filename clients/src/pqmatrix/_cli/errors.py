"""Exit codes, and the one line that goes with each failure."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import TypeVar

import aiohttp
import nio

from .._nio.health import http_status
from .._session.files import FileError
from .._session.login import LOGIN_ENDED_CODES
from .._session.outages import outage
from .._session.verification import VerificationError
from .._types import CrossSigningError, StoreError, VaultError

T = TypeVar("T")


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    LOGIN = 3
    UNREACHABLE = 4
    STORE = 5
    REFUSED = 6
    INTERRUPTED = 130


class Failure(Exception):
    def __init__(self, message: str, code: Exit = Exit.FAILED) -> None:
        super().__init__(message)
        self.code = code


class Redirected(aiohttp.ClientError):
    pass


def ok(response: T | nio.ErrorResponse, action: str) -> T:
    """The response, unless it is an error. `action` completes "Cannot ..."."""
    if not isinstance(response, nio.ErrorResponse):
        return response
    if response.status_code in LOGIN_ENDED_CODES:
        raise Failure("The access token has expired or was revoked; run `pqmatrix login` again", Exit.LOGIN)
    if (status := http_status(response)) is not None and outage(status):
        raise refusal(action, status)
    wait = f"; try again in {response.retry_after_ms // 1000 + 1} s" if response.retry_after_ms else ""
    raise Failure(f"Cannot {action}: {response.message}{wait}")


def refusal(action: str, status: int) -> Failure:
    """For an error answer of which only the status counts."""
    if cause := outage(status):
        return Failure(f"Cannot {action}: the server {cause}", Exit.UNREACHABLE)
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
    return Failure(f"Cannot reach {url}: {cause}", Exit.UNREACHABLE)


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
        raise Failure(str(error), Exit.STORE) from error
    except nio.OlmUnverifiedDeviceError as error:
        device = f"{error.device.user_id} {error.device.id}"
        raise Failure(f"A device is not verified; run `pqmatrix verify {device}`", Exit.REFUSED) from error
    except (nio.LocalProtocolError, VerificationError) as error:
        raise Failure(str(error), Exit.REFUSED) from error
    except (VaultError, CrossSigningError, FileError) as error:
        raise Failure(str(error), Exit.UNREACHABLE if is_outage(error) else Exit.FAILED) from error
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Failure(f"{error.filename}: {error.strerror}" if error.filename else str(error)) from error
