"""`chat`."""

import sys

from ..._chat import ChatError, run_chat
from ..._session.errors import Cause, Failure
from ..backups import back_up_or_warn
from ..connection import connected
from ..invocation import Invocation
from ..strictness import minding_verified_only


async def chat(call: Invocation) -> None:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise Failure("The chat needs a terminal; scripts can use `pqmatrix send` and `pqmatrix listen`", Cause.USAGE)
    async with connected(minding_verified_only(call)) as client:
        try:
            await run_chat(client, downloads=call.config.downloads_folder, ignore_unverified=not call.verified_only)
        except ChatError as error:
            raise Failure(str(error), error.cause) from error
        await back_up_or_warn(client)
