import secrets

import aiohttp
import pytest

from support.raw import RawDevice


@pytest.fixture
async def http():
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        yield session


@pytest.fixture
def new_device(http, server):
    async def make(name=None, on=server):
        [account] = on.provision([name or f"user-{secrets.token_hex(4)}"])
        return await RawDevice(http, on, account).publish_identity()

    return make
