"""Opens a profile's client, and brings it up to date.

No command resumes from the store's sync token. Each starts from the rooms' present state, and `listen`
keeps a place of its own, so that one command cannot use up the messages of another.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import aiohttp
import nio

from .. import AsyncClient, Settings
from .._session.errors import Redirected, ok, reaching
from .._session.sync import catch_up
from . import credentials
from .credentials import Credentials
from .invocation import Invocation
from .profiles import Account, Profile

_GREETING_SECONDS = 10


def _http_session() -> aiohttp.ClientSession:
    """A redirect would carry a request's body, which may be a password, to wherever it points."""

    async def refuse(_: object, __: object, redirect: aiohttp.TraceRequestRedirectParams) -> None:
        if redirect.method != "GET":
            redirect.response.close()
            raise Redirected

    trace = aiohttp.TraceConfig()
    trace.on_request_redirect.append(refuse)
    return aiohttp.ClientSession(trace_configs=[trace])


def make_client(profile: Profile, account: Account, secrets: Credentials, settings: Settings) -> AsyncClient:
    """With its store loaded, and without renewal. Unlike nio's default, it soon gives up on a server that is down."""
    config = nio.AsyncClientConfig(
        pickle_key=secrets.pickle_key, max_timeouts=2, max_limit_exceeded=5, request_timeout=30
    )
    folder = profile.store_folder(account)
    folder.mkdir(mode=0o700, exist_ok=True)
    client = AsyncClient(account.homeserver, account.user_id, store_path=str(folder), config=config, pq=settings)
    client.restore_login(account.user_id, account.device_id, secrets.access_token)
    client.client_session = _http_session()
    return client


def keep_logged_in(client: AsyncClient, profile: Profile, account: Account, secrets: Credentials) -> None:
    """Has the client renew its access token, and save the new tokens in the profile. The caller holds its lock."""
    client.restore_login(account.user_id, account.device_id, secrets.tokens)
    client.add_token_callback(partial(credentials.save_renewed, profile, account, secrets.pickle_key))


@asynccontextmanager
async def bare_client(homeserver: str, user: str = "", device_id: str | None = None) -> AsyncIterator[AsyncClient]:
    """Without a store, for logging in and out. A rate limit there can last minutes, so it is not waited out."""
    config = nio.AsyncClientConfig(encryption_enabled=False, max_timeouts=0, max_limit_exceeded=0, request_timeout=30)
    client = AsyncClient(homeserver, user, device_id, config=config)
    client.client_session = _http_session()
    try:
        with reaching(homeserver):
            yield client
    finally:
        await client.close()


@asynccontextmanager
async def opened(call: Invocation) -> AsyncIterator[AsyncClient]:
    """Asks nothing of the server. The caller holds the profile's lock."""
    account = call.profile.account()
    secrets = credentials.load(call.profile, account)
    client = make_client(call.profile, account, secrets, call.config.settings)
    keep_logged_in(client, call.profile, account, secrets)
    try:
        with reaching(account.homeserver):
            yield client
    finally:
        await client.close()


@asynccontextmanager
async def connected(call: Invocation) -> AsyncIterator[AsyncClient]:
    """A client whose server answers and takes its token. It has not synced."""
    with call.profile.locked():
        async with opened(call) as client:
            ok(await greet(client), "check the login")
            if call.verified_only:
                # Sending to an unverified device marks it as ignored, which would exempt it for good.
                for device in list(client.device_store):
                    if device.ignored:
                        client.unignore_device(device)
            yield client


@asynccontextmanager
async def synced(call: Invocation) -> AsyncIterator[AsyncClient]:
    async with connected(call) as client:
        await catch_up(client)
        yield client


async def greet(client: nio.AsyncClient) -> nio.WhoamiResponse | nio.WhoamiError:
    async with asyncio.timeout(_GREETING_SECONDS):
        response: nio.WhoamiResponse | nio.WhoamiError = await client.whoami()
        return response
