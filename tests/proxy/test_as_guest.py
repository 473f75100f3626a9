"""The proxy as the guest of another command, and as its heir."""

import asyncio
import json
import os
import pty
import signal
import sys
from contextlib import asynccontextmanager, suppress

import pytest

from pqmatrix._proxy import local_ids
from support.world import PQ, ok, readable, until


@asynccontextmanager
async def owning(user, command):
    """Runs the command on a terminal, and gives its process once it has the store."""
    (ours, theirs), loop = pty.openpty(), asyncio.get_running_loop()
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "pqmatrix", command),
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        env=user.environment | {"TERM": "xterm-256color"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    loop.add_reader(ours, os.read, ours, 65536)
    try:
        await until((user.folder / "owner.json").exists)
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
        loop.remove_reader(ours)
        os.close(ours)
        os.close(theirs)


async def say_without_key(world, bob, alice, room, body):
    """Returns what sends the key, once Alice has been shown a placeholder."""
    held, before = [], len(alice.notices(room))

    def hold(exchange):
        held.append((exchange.path, exchange.request))
        exchange.status, exchange.response = 200, {}

    async def send_key():
        headers = {"Authorization": f"Bearer {bob.access_token}", "Content-Type": "application/json"}
        for path, request in held:
            async with await bob.send("PUT", path, json.dumps(request), headers):
                pass

    bob.invalidate_outbound_session(room)
    rule = world.proxy.before("/sendToDevice/", hold, client=bob)
    await bob.say(room, body)
    await until(lambda: any("cannot be read" in text for text in alice.notices(room)[before:]))
    rule.remove()
    return send_key


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        pytest.param("listen", signal.SIGINT, id="listen exits"),
        pytest.param("chat", signal.SIGKILL, id="chat is killed"),
    ],
)
async def test_each_message_shows_once_beside_an_owner_and_after_it(world, proxied, pair, command, ending):
    user, bob, carol = await proxied(start=False), *await world.people("bob", "carol")
    async with owning(user, command) as owner:
        await user.start()
        alice, room = await pair(user), await world.room(bob, carol, mode="required")
        await alice.enter(room, bob, carol)
        assert list(user.folder.glob("guest-*"))
        await world.sync(bob)
        await alice.say(room, "as a guest")
        await bob.say(room, "to a guest")
        await until(lambda: alice.texts and carol.texts, carol)
        await alice.ask(f"rekey {room}", "Rekeyed")
        await (await say_without_key(world, bob, alice, room, "late"))()
        await until(lambda: "late" in alice.texts)

        # The owner goes while one key is awaited, and another is on its way out.
        send_key = await say_without_key(world, bob, alice, room, "later")
        ok(await carol.room_leave(room))
        await until(lambda: carol.user_id not in alice.rooms[room].users)
        release = asyncio.Event()
        rule = world.proxy.before("/sendToDevice/", lambda _: release.wait(), client=user)
        hits = rule.hits
        sending = asyncio.create_task(alice.say(room, "across"))
        await until(lambda: rule.hits > hits)
        owner.send_signal(ending)
        await asyncio.sleep(0.5)
        release.set()
        await send_key()
        across = await sending
        await owner.wait()

    await until(lambda: "later" in alice.texts)
    await bob.say(room, "to the heir")
    await alice.say(room, "as the heir")
    await alice.ask(f"status {room}", "are post-quantum")
    await until(lambda: "to the heir" in alice.texts and "as the heir" in bob.texts, bob, carol)
    assert alice.texts == ["to a guest", "late", "later", "to the heir"]
    assert bob.texts == ["as a guest", "across", "as the heir"] and set(bob.labels.values()) == {PQ}
    assert not readable(carol, await world.raw_event(bob, room, across))
    assert not list(user.folder.glob("guest-*")) and "keeps trying" not in user.errors
    assert not any("Not sent" in text for text in alice.notices(room) + alice.notices(local_ids.ROOM))
