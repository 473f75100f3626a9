"""Runs another program, within limits of time and output."""

import asyncio
from subprocess import DEVNULL, STDOUT

from .._session import limits
from .._session.bounded import too_large


async def output_of(*command: str) -> str:
    """Its standard output and error. Empty if it cannot be run or takes too long. Raises `OverLimit`."""
    try:
        process, output = await asyncio.get_running_loop().subprocess_exec(
            _Output, *command, stdin=DEVNULL, stderr=STDOUT
        )
    except OSError:
        return ""
    try:
        async with asyncio.timeout(limits.PROGRAM_SECONDS):
            await output.is_enough.wait()
    except TimeoutError:
        return ""
    finally:
        # This kills the program if it still runs.
        process.close()
        await output.has_ended.wait()
    if len(output.data) > limits.PROGRAM_OUTPUT_BYTES:
        raise too_large(limits.PROGRAM_OUTPUT_BYTES)
    return output.data.decode(errors="replace")


class _Output(asyncio.SubprocessProtocol):
    """Collects the output until it ends or passes the limit. `communicate` would collect all of it."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.is_enough = asyncio.Event()
        self.has_ended = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.data += data
        if len(self.data) > limits.PROGRAM_OUTPUT_BYTES:
            self.is_enough.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_enough.set()
        self.has_ended.set()
