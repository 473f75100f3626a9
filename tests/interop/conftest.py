"""matrix-js-sdk, which is Element's engine, in a process of its own."""

import asyncio
import json
import shutil
from pathlib import Path

import pytest

from support.services import require
from support.world import until

FOLDER = Path(__file__).parent / "js"


class Element:
    def __init__(self, process, account):
        self._process = process
        self.user_id, self.device_id, _ = account

    async def do(self, *command, meanwhile=None):
        self._process.stdin.write(json.dumps(command).encode() + b"\n")
        answer = asyncio.create_task(self._process.stdout.readline())
        await until(answer.done, *filter(None, [meanwhile]))
        return json.loads(answer.result())


@pytest.fixture
async def start_element(world):
    """Logs in another device of the user "element"."""
    require(shutil.which("node") and (FOLDER / "node_modules").exists(), "Node with matrix-js-sdk")
    processes = []

    async def start():
        processes.append(await asyncio.create_subprocess_exec("node", FOLDER / "peer.js", stdin=-1, stdout=-1))
        peer = Element(processes[-1], account := world.provision("element"))
        await peer.do("start", world.server.url, *account)
        return peer

    yield start
    for process in processes:
        process.kill()
        await process.wait()


@pytest.fixture
async def element(start_element):
    return await start_element()
