"""One row of the table of commands."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple


class Command(NamedTuple):
    # Its first word is the command's name.
    usage: str
    help: str
    # It is given the groups of `pattern`, each empty if it was left out, and returns the answer.
    run: Callable[..., Awaitable[str]]
    pattern: str = ""
