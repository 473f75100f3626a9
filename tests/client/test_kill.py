"""SIGKILL at every write, and before and after every request, of a first contact and a rekey."""

import asyncio
import itertools
import multiprocessing
import signal
from collections import Counter

import pytest

from support import victim
from support.services import both_routes
from support.world import PQ, ok

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["pqmatrix._nio.client", "pytest", "encodings.idna"])


@both_routes
@pytest.mark.kill
@pytest.mark.timeout(900)
async def test_nothing_is_lost(world):
    speaker, listener = await world.people("speaker", "listener")
    hidden_history = {"type": "m.room.history_visibility", "content": {"history_visibility": "joined"}}
    room = await world.room(speaker, listener, mode="required", state=[hidden_history])
    kills = Counter()

    async def run(phase):
        """Die at this round's point, if the phase has that many, and then run to the end."""
        for fuse in (point, -1):
            process = PROCESSES.Process(
                target=victim.main, args=(world.server.url, account, str(store), room, phase, fuse)
            )
            process.start()
            await asyncio.to_thread(process.join)
            if process.exitcode == 0:
                return
            assert (process.exitcode, fuse) == (-signal.SIGKILL, point), phase
            kills[phase] += 1

    for point in itertools.count():
        killed_before = kills.total()
        account, store = world.provision(f"victim{point}"), world.folder / str(point)
        store.mkdir()
        usher = world.open(account, encryption_enabled=False)
        ok(await usher.join(room))
        await run("publish")
        await world.sync(speaker)
        await speaker.say(room, "hello")
        await run("receive")
        await run("send")
        await run("rekey")
        # The victim is gone for good, and nobody answered it, so nothing here was had by asking again.
        listener.heard.clear(), listener.unreadable.clear()
        await world.sync(listener)
        assert listener.labels == {"hello": PQ, "first contact": PQ, "after the rekey": PQ}, point
        assert (len(listener.heard), listener.unreadable) == (3, [])
        assert "POST_QUANTUM hello" in (store / "heard").read_text().splitlines(), point
        ok(await usher.room_leave(room))
        world.proxy.log.clear()
        if kills.total() == killed_before:
            break
    print(dict(kills))
    assert min(kills.values()) >= 8 and len(kills) == 4
