import asyncio
import dataclasses
import io
import json
import logging
import secrets

import nio
import pytest

from pqmatrix._nio.auth_requests import UnsafeAddress, safe_address
from pqmatrix._nio.failures import http_status
from pqmatrix._nio.tokens import Tokens
from pqmatrix._session import media
from support.providers import OAuthProvider, refuse
from support.services import on
from support.world import PQ, USUAL_CONFIG, Client, ok, until

PASSWORD = "correct horse"


@pytest.fixture
def new_client(world):
    def make(user="", store=None):
        (store := store or world.folder / secrets.token_hex(4)).mkdir(exist_ok=True)
        client = Client(world.proxy.url, user, store_path=str(store), config=nio.AsyncClientConfig(**USUAL_CONFIG))
        client.folder, client.saved = store, []
        client.add_token_callback(lambda tokens: client.saved.append(json.dumps(dataclasses.asdict(tokens))))
        client.listen()
        world.clients.append(client)
        return client

    return make


@pytest.fixture
def registered(server, provider):
    async def register():
        provider.reset()
        registrar = nio.AsyncClient(server.url)
        ok(await registrar.register(provider.user, PASSWORD))
        await registrar.close()
        return provider.user

    return register


@pytest.fixture
def new_bot(provider, new_client, registered, browser):
    """Logs in a new user, with tokens that soon expire."""

    async def make():
        if isinstance(provider, OAuthProvider):
            provider.user, provider.lifetime = f"bot-{secrets.token_hex(4)}", 1
            ok(await (bot := new_client()).login_with_device_code(lambda url, _: browser.type_in(url)))
        else:
            ok(await (bot := new_client(await registered())).login(PASSWORD, refresh_token=True))
        return bot

    return make


@pytest.fixture
async def expired(new_bot, provider, expiry_of):
    """A bot whose token has run out. Under OAuth, its next one lasts."""
    bot = await new_bot()
    await expiry_of(bot.access_token)
    provider.lifetime, provider.token_requests = 600, 0
    return bot


@pytest.fixture
def restart(new_client):
    async def from_saved(bot):
        await bot.close()
        again = new_client(store=bot.folder)
        again.restore_login(bot.user_id, bot.device_id, Tokens(**json.loads(bot.saved[-1])))
        return again

    return from_saved


@on("sso", "oauth")
async def test_a_bot_outlives_its_tokens_and_keeps_its_device(world, new_bot, restart, caplog):
    caplog.set_level(logging.DEBUG, "pqmatrix")
    bot, alice = await new_bot(), await new_bot()
    await world.sync(bot, alice)
    room_id = await world.room(alice, bot, mode="required")
    identity = (bot.device_id, bot.pq_fingerprint())

    async def echo(_, event):
        if event.sender == alice.user_id:
            await bot.say(room_id, event.body.upper())

    bot.add_event_callback(echo, nio.RoomMessageText)
    loop = asyncio.create_task(bot.sync_forever(timeout=200))
    for text in ("one", "two"):
        count = len(bot.saved)
        await until(lambda count=count: len(bot.saved) > count)
        await alice.say(room_id, text)
        await until(lambda text=text: text.upper() in alice.texts, alice)
    assert not loop.done()
    again = await restart(bot)
    await loop
    await again.catch_up()
    await again.say(room_id, "back")
    await until(lambda: "back" in alice.texts, alice)
    assert (alice.texts, set(alice.labels.values())) == (["ONE", "TWO", "back"], {PQ})
    assert (again.device_id, again.pq_fingerprint()) == identity
    tokens = [Tokens(**json.loads(saved)) for saved in bot.saved]
    shown = caplog.text + repr(tokens)
    assert "was renewed" in shown and not any(t.access_token in shown or t.refresh_token in shown for t in tokens)


async def test_requests_of_every_kind_share_one_renewal(expired, provider):
    bot, old = expired, expired.access_token

    async def raw(*request, **options):
        async with await bot.send(*request, **options) as response:
            return (await response.json())["user_id"]

    whoami = "/_matrix/client/v3/account/whoami"
    *responses, (upload, _), by_query, by_header = await asyncio.gather(
        bot.whoami(),
        bot.sync(),
        bot.keys_upload(),
        bot.vault_status(),
        bot.upload(io.BytesIO(b"file"), filesize=4),
        raw("GET", f"{whoami}?access_token={old}"),
        raw("GET", whoami, headers={"authorization": f"Bearer {old}"}),
    )
    assert all(map(ok, responses)) and by_query == by_header == bot.user_id
    assert ok(await bot.download(ok(upload).content_uri)).body == b"file"
    assert await raw("GET", f"{whoami}?access_token={old}") == bot.user_id
    async with await bot.send("GET", whoami, headers={"Authorization": "Bearer of-another-login"}) as response:
        assert response.status == 401
    assert provider.token_requests == 1


async def test_a_token_expires_during_an_upload_and_before_a_download(world, expired, provider, tmp_path):
    def expire(exchange):
        exchange.fail(401, "M_UNKNOWN_TOKEN", soft_logout=True)

    bot, content = expired, secrets.token_bytes(100_000)
    world.proxy.before("/upload", expire, times=1)
    upload, keys = await bot.upload(io.BytesIO(content), encrypt=True, filesize=len(content))
    world.proxy.before("/download/", expire, times=1)
    await media.fetch(bot, media.download_path(ok(upload).content_uri), file := io.BytesIO())
    assert (
        nio.crypto.decrypt_attachment(file.getvalue(), keys["key"]["k"], keys["hashes"]["sha256"], keys["iv"])
        == content
    )
    assert provider.token_requests == 3

    world.proxy.before("/upload", expire)
    upload, _ = await bot.upload(io.BytesIO(content), filesize=len(content))
    assert "expired before" in upload.message and bot.logged_in


@on("sso", "oauth")
async def test_neither_a_lost_answer_nor_a_crash_loses_the_login(world, expired, provider, restart):
    provider.answers_to_lose = 1
    world.proxy.after("/refresh", lambda exchange: exchange.fail(504), times=1)
    assert http_status(await expired.whoami()) == 503 and expired.logged_in

    saving = asyncio.Event()

    async def never_finish(_):
        expired.saved.pop()
        saving.set()
        await asyncio.Event().wait()

    expired.add_token_callback(never_finish)
    waiting = asyncio.create_task(expired.whoami())
    await saving.wait()
    again = await restart(expired)
    assert http_status(await waiting) == 503
    assert ok(await again.whoami()).device_id == expired.device_id


async def test_tokens_are_not_used_until_they_are_saved(world, expired, provider):
    troubles = [expired.whoami, lambda: 1 / 0]
    expired.add_token_callback(lambda _: troubles.pop()() if troubles else None)
    assert "could not be saved: ZeroDivisionError" in (await expired.whoami()).message
    assert "cannot make requests" in (await expired.whoami()).message
    assert provider.sessions[0].access_token not in {exchange.token for exchange in world.proxy.log}
    ok(await expired.whoami())
    assert provider.token_requests == 1


async def test_a_request_that_gives_up_leaves_the_renewal_to_the_others(expired, provider):
    saving, saved = asyncio.Event(), asyncio.Event()
    expired.add_token_callback(lambda _: saving.set() or saved.wait())
    first = asyncio.create_task(expired.whoami())
    await saving.wait()
    first.cancel()
    saved.set()
    ok(await expired.whoami())
    assert provider.token_requests == 1


async def test_only_a_refusal_ends_the_login(world, expired, provider):
    for answer in (
        refuse("server_error", 500),
        refuse("slow_down", 429),
        ("A proxy's page", 404),
        ("", 307, {"Location": f"{world.proxy.url}/elsewhere"}),
        ("[" * 100_000, 200),
        ({"access_token": "two\r\nlines"}, 200),
        ({"access_token": "token", "padding": "x" * 1_000_000}, 200),
    ):
        provider.outage = answer
        assert http_status(await expired.whoami()) == 503 and expired.logged_in
    assert not world.proxy.seen("/elsewhere")

    failures = []
    expired.add_response_callback(failures.append, nio.SyncError)
    loop = asyncio.create_task(expired.sync_forever(timeout=100))
    await until(lambda: failures)
    provider.outage = None
    await until(lambda: expired.next_batch)
    expired.stop_sync_forever()
    await loop

    await asyncio.to_thread(provider.end, provider.sessions[0])
    await expired.whoami()
    asked = provider.token_requests
    assert ((await expired.whoami()).status_code, provider.token_requests) == ("M_UNKNOWN_TOKEN", asked)


@on("sso")
async def test_a_refresh_token_comes_only_to_a_bot_that_asks(world, new_client, registered):
    plain, raw = new_client(user := await registered()), new_client()
    ok(await plain.login(PASSWORD))
    assert Tokens(**json.loads(*plain.saved)) == Tokens(plain.access_token)
    who = {"type": "m.id.user", "user": user}
    ok(
        await raw.login_raw(
            {"type": "m.login.password", "identifier": who, "password": PASSWORD, "refresh_token": True}
        )
    )
    for client in (plain, raw):
        world.proxy.before("/whoami", lambda e: e.fail(401, "M_UNKNOWN_TOKEN", soft_logout=True), client=client)
    ok(await raw.whoami())
    assert (await plain.whoami()).soft_logout and not plain.logged_in
    assert "does not use OAuth" in (await plain.login_with_device_code(print)).message


@pytest.mark.parametrize(
    ("homeserver", "address", "is_safe"),
    [
        ("https://example.org", "https://auth.example.org/token", True),
        ("https://example.org", "http://example.org/token", False),
        ("https://example.org", "http://127.0.0.1/token", False),
        ("http://127.0.0.1:8008", "http://localhost:8080/token", True),
        ("http://127.0.0.1:8008", "http://example.org/token", False),
        ("http://example.org", "http://example.org/token", True),
        ("http://example.org", "http://example.org:8080/token", False),
        ("https://example.org", "javascript:alert(1)", False),
        ("https://example.org", "https://[", False),
    ],
)
def test_plain_http_serves_only_where_the_user_chose_it(homeserver, address, is_safe):
    if is_safe:
        assert str(safe_address(address, homeserver)) == address
    else:
        with pytest.raises(UnsafeAddress):
            safe_address(address, homeserver)
