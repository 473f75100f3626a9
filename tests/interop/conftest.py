from contextlib import AsyncExitStack

import pytest

from support.js_sdk import running_js_sdk


@pytest.fixture
async def start_element(world):
    """Logs in another device of the user "element", with matrix-js-sdk."""
    async with AsyncExitStack() as stack:

        async def start():
            peer = await stack.enter_async_context(running_js_sdk())
            await peer.start(world.server.url, world.provision("element"))
            return peer

        yield start


@pytest.fixture
async def element(start_element):
    return await start_element()
