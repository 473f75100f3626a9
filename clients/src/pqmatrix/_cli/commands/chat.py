"""`chat`."""

import sys

from ..._chat import run_chat
from ..errors import Exit, Failure
from ..invocation import Invocation
from ..session import connected


async def chat(call: Invocation) -> None:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise Failure("The chat needs a terminal; scripts can use `pqmatrix send` and `pqmatrix listen`", Exit.USAGE)
    async with connected(call) as client:
        await run_chat(client, downloads=call.config.downloads_folder, ignore_unverified=not call.verified_only)
