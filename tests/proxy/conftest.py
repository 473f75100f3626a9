"""Each test starts the proxy as a process, which takes seconds, so a test covers several steps of one story."""

from contextlib import AsyncExitStack

import pytest

from proxy.clients import PairedNio, RawClient
from support.js_sdk import running_js_sdk
from support.local_proxy import ProxyUser


@pytest.fixture
async def proxied(world):
    """Makes a user with a running proxy."""
    users = []

    async def make(name="alice", *options, **keywords):
        users.append(await ProxyUser.create(world, name, *options, **keywords))
        return users[-1]

    yield make
    for user in users:
        await user.close()


@pytest.fixture
async def pair(world, proxied):
    """Signs a stock matrix-nio client in at a user's proxy. It syncs by itself, as a bot does."""
    clients = []

    async def make(user):
        clients.append(await PairedNio.sign_in(user, world.folder))
        return clients[-1]

    yield make
    for client in clients:
        await client.stop()


@pytest.fixture
async def raw(proxied):
    """Makes a client of bare HTTP requests."""
    clients = []

    async def make(user, *, sign_in=True):
        clients.append(client := RawClient(user))
        if sign_in:
            await client.sign_in()
        return client

    yield make
    for client in clients:
        await client.close()


@pytest.fixture
async def js_sdk(world, proxied):
    """Starts matrix-js-sdk: signed in at a user's proxy, or else straight at the server, as a new user or `name`."""
    async with AsyncExitStack() as stack:

        async def make(user=None, name=None):
            client = await stack.enter_async_context(running_js_sdk())
            if user:
                client.user_id, client.device_id = (
                    user.user_id,
                    await client.do("signIn", user.url, user.name, user.password),
                )
            else:
                await client.start(
                    world.server.url, world.server.provision([name])[0] if name else world.provision("element")
                )
            return client

        yield make
