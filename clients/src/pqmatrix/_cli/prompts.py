"""Secrets and answers from the user. No secret is ever an argument, which other users could see."""

import getpass
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._session.errors import Cause, Failure


def read_secret(name: str, variable: str, file: Path | None, *, is_new: bool = False) -> str:
    """From the file, else the environment variable, else a prompt or the next line of standard input."""
    if file:
        secret = decode(file.read_bytes(), str(file)).rstrip("\r\n")
    elif os.environ.get(variable):
        secret = os.environ[variable]
    elif sys.stdin.isatty():
        secret = _prompt(f"{name[0].upper()}{name[1:]}: ")
        if is_new and secret and secret != _prompt("Once more: "):
            raise Failure("The two entries differ", Cause.USAGE)
    else:
        secret = _next_line()
    if not secret:
        raise Failure(f"No {name} was given: type it, pipe it in, name a file or set {variable}", Cause.USAGE)
    return secret


def confirm(question: str) -> bool:
    """Only a clear yes counts."""
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return _next_line().strip().lower() in ("y", "yes")


def read_input() -> str:
    with _interruptible():
        return decode(sys.stdin.buffer.read(), "Standard input")


def decode(data: bytes, source: str) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = None
    # UTF-16 without a byte-order mark is valid UTF-8, full of NULs.
    if text is None or "\0" in text:
        raise Failure(f"{source} is not UTF-8 text; save it as UTF-8", Cause.USAGE)
    return text


def _next_line() -> str:
    """Unbuffered, since the lines after it may be for a script's next command."""
    stream = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
    with _interruptible():
        return decode(stream.readline(), "Standard input").rstrip("\r\n")


def _prompt(text: str) -> str:
    try:
        with _interruptible():
            return getpass.getpass(text)
    except EOFError:
        return ""


@contextmanager
def _interruptible() -> Iterator[None]:
    """asyncio turns Ctrl-C into a cancellation, which a blocking read would not notice."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
