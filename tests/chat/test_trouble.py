"""Failed sends, a server that is gone, and a login that has ended."""

import asyncio
import logging
import sys

import pytest

from chat.seat import chatting
from pqmatrix._chat import ChatError, run_chat
from pqmatrix._chat.app import ChatApp
from pqmatrix_loadtest.homeserver import free_port
from support.world import ok


async def test_text_survives_a_failed_send_and_arrives_once(world):
    alice, bob = await world.people("alice", "bob")
    await world.room(alice, bob)
    alice = await world.restart(alice)
    async with chatting(alice, ignore_unverified=False) as seat:
        world.proxy.after("/send/", lambda exchange: exchange.fail(502), times=1)
        await seat.enter("once")
        await seat.choose("Go on without verifying")
        await seat.see(r"Not sent: The server is down \(status 502\)")
        assert seat.draft == "once"
        await seat.pilot.press("enter")

        await seat.until(lambda: len(world.proxy.seen("/send/")) == 2)
        release = asyncio.Event()

        async def refuse(exchange):
            await release.wait()
            exchange.fail(403, "M_FORBIDDEN")

        world.proxy.before("/send/", refuse, times=1)
        await seat.enter("a")
        await seat.enter("b")
        await seat.paste("c")
        await seat.see("Sending…")
        release.set()
        await seat.until(lambda: seat.draft == "a\nb\nc")

        alice.homeserver = f"http://127.0.0.1:{free_port()}"
        await seat.pilot.press("enter")
        await seat.see("Not sent: The server cannot be reached")
        alice.homeserver = world.proxy.url
        await seat.pilot.press("enter")
        await seat.until(lambda: bob.texts == ["once", "a\nb\nc"], bob)


async def test_an_ended_login_is_one_line_and_logging_stays_off_the_screen(world, monkeypatch, capsys):
    alice = await world.login("alice")
    ok(await world.open(alice.account, encryption_enabled=False).logout())
    run = ChatApp.run_async
    monkeypatch.setattr(ChatApp, "run_async", lambda app: run(app, headless=True))
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler(sys.stderr)])
    world.proxy.before("/sync", lambda _: logging.warning("during"))
    with pytest.raises(ChatError, match=r"\AThe server no longer accepts this login. Log in again.\Z"):
        await run_chat(await world.restart(alice), downloads=world.folder, ignore_unverified=True)
    logging.warning("after")
    assert capsys.readouterr().err == "after\n"
