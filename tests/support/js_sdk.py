"""matrix-js-sdk, which is Element's engine, in a process of its own."""

import asyncio
import json
import shutil
from contextlib import asynccontextmanager
from pathlib import Path

from support.services import require
from support.world import until

FOLDER = Path(__file__).parents[1] / "interop" / "js"


class JsSdk:
    def __init__(self, process):
        self._process = process
        self.user_id = self.device_id = None

    async def do(self, *command, meanwhile=None):
        self._process.stdin.write(json.dumps(command).encode() + b"\n")
        answer = asyncio.create_task(self._process.stdout.readline())
        await until(answer.done, *filter(None, [meanwhile]))
        return json.loads(answer.result())

    async def start(self, url, account):
        self.user_id, self.device_id, _ = account
        await self.do("start", url, *account)


@asynccontextmanager
async def running_js_sdk():
    require(shutil.which("node") and (FOLDER / "node_modules").exists(), "Node with matrix-js-sdk")
    process = await asyncio.create_subprocess_exec("node", FOLDER / "peer.js", stdin=-1, stdout=-1)
    try:
        yield JsSdk(process)
    finally:
        process.kill()
        await process.wait()
