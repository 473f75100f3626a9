"""One row of a table of slash commands."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

# A user, with or without `@` and a server. `run` is given the full id.
USER = r"(?P<user>@?[^\s:@]+(?::\S+)?)"


class Command(NamedTuple):
    # Its first word is the command's name.
    usage: str
    help: str
    run: Callable[..., Awaitable[None]]
    # Its groups are the arguments of `run`, empty where they are left out. A user comes first.
    pattern: str = ""
