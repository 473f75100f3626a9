import asyncio
import signal

import pytest

from pqmatrix._cli.exit_codes import Exit
from support.world import PQ, ok, until

ENDINGS = [
    pytest.param(signal.SIGINT, Exit.INTERRUPTED, id="exits"),
    pytest.param(signal.SIGKILL, -signal.SIGKILL, id="is killed"),
]


@pytest.mark.parametrize(("ending", "code"), ENDINGS)
async def test_the_owner_goes_in_the_middle_of_a_guests_send(world, plans, start, owner, listen, ending, code):
    alice, bob, room_id = plans
    first, release = await owner(alice), asyncio.Event()
    listener = await listen(alice)
    rule = world.proxy.before("/sendToDevice/", lambda _: release.wait(), times=1)
    sending = await start(alice, "send", "Plans", "across")
    await sending.until(lambda: rule.hits)
    first.process.send_signal(ending)
    await asyncio.sleep(0.5)
    release.set()
    await first.ends(code)
    await sending.ends()

    await until(lambda: bob.texts, bob)
    await bob.say(room_id, "answer")
    await alice("send", "Plans", "after")
    await listener.hears("across", "answer", "after")
    await until(lambda: len(bob.texts) == 2, bob)
    assert (listener.bodies, len(listener.notes)) == (["across", "answer", "after"], 1)
    assert set(bob.labels.values()) == {PQ} and not bob.unreadable


async def test_no_message_is_lost_while_owner_after_owner_is_killed(plans, owner, listen):
    alice, bob, room_id = plans
    waiting = [await owner(alice) for _ in range(3)]
    listener, texts = await listen(alice), []
    for doomed in waiting:
        for turn in range(4):
            bob.invalidate_outbound_session(room_id)
            if turn % 2:
                ok(await bob.room_rekey(room_id, True))
            texts.append(str(len(texts)))
            await bob.say(room_id, texts[-1])
            if turn == 1:
                doomed.process.kill()
        await listener.hears(*texts)
    assert sorted(listener.bodies) == sorted(texts)


async def test_a_flow_that_must_not_run_twice_fails_cleanly_after_a_crash(world, plans, start, owner):
    alice, *_ = plans
    first, release = await owner(alice), asyncio.Event()
    rule = world.proxy.before("/sendToDevice/", lambda _: release.wait(), times=1)
    rekeying = await start(alice, "room", "rekey", "Plans")
    await rekeying.until(lambda: rule.hits)
    first.process.kill()
    [note] = (await rekeying.ends(Exit.STORE)).notes
    assert "ended in the middle" in note
    release.set()
    await alice("room", "rekey", "Plans")


async def test_a_stopped_owner_gives_exit_5_and_a_stopped_guest_holds_up_nobody(plans, owner, listen, short_waits):
    alice, bob, room_id = plans
    first = await owner(alice)
    listener = await listen(alice)
    first.process.send_signal(signal.SIGSTOP)
    await alice.fails(Exit.STORE, "does not answer", "status")
    first.process.send_signal(signal.SIGCONT)

    listener.process.send_signal(signal.SIGSTOP)
    await bob.say(room_id, "meanwhile")
    await first.ends(Exit.INTERRUPTED, by=signal.SIGINT)
    # A guest between two owners still uses the profile.
    await alice.fails(Exit.STORE, "cannot run beside", "logout", "--force")
    await alice("status")
    listener.process.send_signal(signal.SIGCONT)
    await listener.hears("meanwhile")


async def test_a_running_guest_gives_up_on_a_stopped_owner(plans, owner, short_waits):
    alice, *_ = plans
    first = await owner(alice)
    listening = asyncio.create_task(alice("listen", code=Exit.STORE))
    await first.until(lambda: (alice.folder / "listen.lock").exists())
    await asyncio.sleep(5)
    assert not listening.done()
    first.process.send_signal(signal.SIGSTOP)
    assert "does not answer" in (await listening).err
