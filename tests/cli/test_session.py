"""What the command and the chat share: the sync loop, failures, history and late keys."""

import asyncio
import json

import nio
import pytest
from aiohttp import web

import pqmatrix
from cli.stubs import answering, stub_server
from pqmatrix._session import limits
from pqmatrix._session.errors import Cause, Failure, LoginEnded, ok
from pqmatrix._session.history import TooFarBack, going_back
from pqmatrix._session.late_keys import awaits_key, decrypt_again
from pqmatrix._session.sync import SyncLoop


@pytest.fixture
async def site():
    async with stub_server() as server:
        yield server


@pytest.fixture
async def client(site):
    config = nio.AsyncClientConfig(encryption_enabled=False, max_timeouts=0, max_limit_exceeded=0)
    client = pqmatrix.AsyncClient(site.url, config=config)
    client.access_token = "token"
    yield client
    await client.close()


async def test_following_backs_off_repeats_what_was_not_taken_and_ends_with_the_login(site, client, monkeypatch):
    down, ended = answering(b"<html>", status=502), answering(b'{"errcode": "M_UNKNOWN_TOKEN"}', status=401)
    a, b = (answering(json.dumps({"next_batch": token}).encode()) for token in "ab")
    answers, queries, pauses, reports, untaken = [*[down] * 7, a, b, b, ended], [], [], [], {"b"}

    async def sync(request):
        queries.append(request.query)
        return await answers.pop(0)(request)

    async def take(response):
        if response.next_batch in untaken:
            untaken.clear()
            raise Failure("Cannot fetch earlier messages")

    async def sleep(seconds, real=asyncio.sleep):
        pauses.extend([seconds] if seconds else [])
        await real(0)

    site.stubs["/sync"], client.loaded_sync_token = sync, "stored"
    monkeypatch.setattr(asyncio, "sleep", sleep)
    with pytest.raises(LoginEnded):
        await SyncLoop(client, take).follow(reports.append)
    assert pauses == [0.5, 1, 2, 4, 8, 15, 15, 0.5]
    assert [report and report.cause for report in reports] == [*[Cause.UNREACHABLE] * 7, None, Cause.FAILED, None]
    assert [query.get("since") for query in queries] == [*[None] * 8, "a", "a", "b"]
    # First syncs differ, so that none is answered from Synapse's cache.
    assert len({query["timeout"] for query in queries[:8]}) > 1


async def test_a_sync_that_never_answers_ends(site, client, monkeypatch):
    monkeypatch.setattr(limits, "SYNC_SECONDS", 0.1)
    site.hold("/sync")
    with pytest.raises(Failure, match="did not answer in time"):
        await SyncLoop(client).catch_up()


@pytest.mark.parametrize(
    ("status", "body", "cause", "brief"),
    [
        (503, {"errcode": "M_UNKNOWN", "error": "Oh"}, Cause.UNREACHABLE, "The server is down (status 503)"),
        (
            429,
            {"errcode": "M_LIMIT_EXCEEDED", "error": "Oh", "retry_after_ms": 9500},
            Cause.FAILED,
            "Oh; try again in 10 s",
        ),
        (200, {}, Cause.FAILED, "The server's answer makes no sense (HTTP 200)"),
    ],
)
async def test_an_error_answer_has_one_cause_for_every_front_end(site, client, status, body, cause, brief):
    site.stubs["/join"] = answering(json.dumps(body).encode(), status=status)
    with pytest.raises(Failure, match=r"\ACannot join: ") as failure:
        ok(await client.join("!room:localhost"), "join")
    assert (failure.value.cause, failure.value.brief) == (cause, brief)


async def test_endless_history_ends(site, client, monkeypatch):
    async def page(request):
        return web.json_response({"chunk": [], "start": request.query["from"], "end": request.query["from"] + "x"})

    monkeypatch.setattr(limits, "HISTORY_PAGES", 5)
    site.stubs["/messages"] = page
    with pytest.raises(TooFarBack, match="limit of 7 pages"):
        await anext(going_back(client, "!room:localhost", "x", wanted=200))


async def test_a_session_without_a_key_costs_one_attempt(world, monkeypatch):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob)
    for text in "abc":
        await bob.say(room, text)
    held = []
    rule = world.proxy.after("/sync", lambda e: held.extend(e.response.pop("to_device", {}).get("events", [])))
    await alice.catch_up()
    waiting = [(room, event) for event in alice.unreadable]
    attempts, decrypt = [], alice.decrypt_event
    monkeypatch.setattr(alice, "decrypt_event", lambda event: attempts.append(event) or decrypt(event))
    assert ([awaits_key(alice, event) for event in decrypt_again(alice, waiting)], len(attempts)) == ([True] * 3, 1)
    rule.remove()
    world.inject_mail(alice, *held)
    await alice.catch_up()
    assert [event.body for event in decrypt_again(alice, waiting)] == ["a", "b", "c"]
