import asyncio
import fcntl
import os
import pty
import signal
import struct
import sys
import termios
from contextlib import suppress

from pqmatrix._cli.exit_codes import Exit
from support.world import PQ, ok, readable, until


async def test_send_and_status_beside_listen_which_prints_every_message_once(plans, start, listen):
    alice, bob, room_id = plans
    listener, texts = await listen(alice), []
    for turn in range(3):
        ok(await bob.room_rekey(room_id, True))
        # Each new key comes while two streams are syncing.
        commands = [await start(alice, "send", "Plans", f"alice {turn}"), await start(alice, "status", "Plans")]
        while any(command.process.returncode is None for command in commands):
            bob.invalidate_outbound_session(room_id)
            texts.append(f"bob {len(texts)}")
            await bob.say(room_id, texts[-1])
            await asyncio.sleep(0.3)
            await bob.catch_up()
        for command in commands:
            assert "post-quantum" in "".join((await command.ends()).lines)
        texts.append(f"alice {turn}")
    await listener.hears(*texts)
    assert (await alice("fingerprint")).out.strip() == alice.login["fingerprint"]
    await listener.ends(Exit.INTERRUPTED, by=signal.SIGINT)
    assert sorted(listener.bodies) == sorted(texts) and await alice.hears() == []
    await until(lambda: len(bob.texts) == 3, bob)
    assert set(bob.labels.values()) == {PQ}


async def test_several_sends_at_once(plans, start):
    alice, bob, room_id = plans
    texts = [f"cron {number}" for number in range(6)]
    for sending in [await start(alice, "send", "Plans", text) for text in texts]:
        await sending.ends()
    await until(lambda: len(bob.texts) == len(texts), bob)
    assert bob.labels == dict.fromkeys(texts, PQ) and not bob.unreadable
    await bob.say(room_id, "all here")
    assert sorted(message["body"] for message in await alice.hears()) == ["all here", *texts]
    assert not [*alice.folder.glob("guest-*"), *alice.folder.glob("owner.json")]


async def test_the_chat_beside_listen(plans, listen):
    alice, bob, room_id = plans
    listener, screen = await listen(alice), bytearray()
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 30, 100, 0, 0))
    chat = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "pqmatrix", "-p", "alice", "chat"),
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        env=os.environ | {"TERM": "xterm-256color"},
    )
    asyncio.get_running_loop().add_reader(ours, lambda: screen.extend(os.read(ours, 65536)))
    try:
        await listener.until(lambda: b"Plans" in screen)
        await bob.say(room_id, "marmalade")
        await listener.until(lambda: b"marmalade" in screen)
        os.write(ours, b"quince\r")
        await listener.hears("marmalade", "quince")
        # The chat goes on as the owner.
        await listener.ends(Exit.INTERRUPTED, by=signal.SIGINT)
        ok(await bob.room_rekey(room_id, True))
        await bob.say(room_id, "medlar")
        os.write(ours, b"damson\r")
        await until(lambda: b"medlar" in screen and "damson" in bob.texts, bob)
        os.write(ours, b"\x11")
        assert await chat.wait() == 0
    finally:
        asyncio.get_running_loop().remove_reader(ours)
        with suppress(ProcessLookupError):
            chat.kill()
        await chat.wait()
        os.close(ours)
        os.close(theirs)
    assert listener.bodies == ["marmalade", "quince"] and set(bob.labels.values()) == {PQ}


async def test_a_listen_whose_output_is_not_read_still_serves(plans, start):
    alice, bob, room_id = plans
    ours, theirs = os.pipe()
    os.set_blocking(theirs, False)
    with suppress(BlockingIOError):
        while True:
            os.write(theirs, bytes(4096))
    os.set_blocking(theirs, True)
    listener = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "pqmatrix", "-p", "alice", "listen", stdout=theirs, stderr=asyncio.subprocess.PIPE
    )
    try:
        assert b"Listening" in await listener.stderr.readline()
        await bob.say(room_id, "ping")
        await (await start(alice, "send", "Plans", "pong")).ends()
    finally:
        listener.kill()
        await listener.wait()
        os.close(ours)
        os.close(theirs)


async def test_a_key_that_only_another_stream_saw_wakes_listen(world, plans, owner, listen):
    alice, bob, room_id = plans
    await alice("status")
    await owner(alice)
    listener, held = await listen(alice), []

    def hold(exchange):
        held.append(exchange.response.pop("to_device", {}).get("events", []))

    rule = world.proxy.after("/sync", hold)
    await bob.say(room_id, "late")
    await listener.until(lambda: listener.lines)
    await asyncio.sleep(1)
    rule.remove()
    # The two long polls stay open, and `status` alone gets the key.
    mail = max(held, key=len)
    world.proxy.after("/sync", lambda exchange: exchange.response.update(to_device={"events": mail}), times=1)
    await alice("status")
    async with asyncio.timeout(15):
        await listener.hears("late")


async def test_a_member_who_left_just_before_a_guests_send_gets_no_key(world, plans, listen):
    alice, bob, room_id = plans
    carol = await world.login("carol")
    await alice("room", "invite", "Plans", carol.user_id)
    ok(await carol.join(room_id))
    listener = await listen(alice)
    await alice("send", "Plans", "for all")
    await listener.hears("for all")
    await until(lambda: carol.texts, carol)

    # The owner's long poll brings the leave, and is held back, so only the guest's sync shows it.
    release, sent = asyncio.Event(), len(world.proxy.log)
    await asyncio.sleep(1)
    rule = world.proxy.after("/sync", lambda _: release.wait(), times=1)
    ok(await carol.room_leave(room_id))
    await listener.until(lambda: rule.hits)
    [event_id] = (await alice.json("send", "Plans", "not for Carol"))["event_ids"]
    assert "not for Carol" not in listener.bodies
    release.set()
    await until(lambda: "not for Carol" in bob.texts, bob, carol)
    assert carol.user_id not in {user for exchange in world.proxy.log[sent:] for user, *_ in exchange.to_device}
    assert not readable(carol, await world.raw_event(bob, room_id, event_id))


async def test_verified_only_beside_a_process_that_is_not_strict(plans, start, listen):
    alice, bob, _ = plans
    await listen(alice)
    for turn in range(2):
        strict = await start(alice, "send", "--verified-only", "Plans", "strict")
        await alice("send", "Plans", f"loose {turn}")
        assert "not verified" in (await strict.ends(Exit.REFUSED)).notes[0]
    assert [device["trust"] for device in await alice.json("devices")] == ["unverified"]
    await alice("verify", bob.user_id, "--fingerprint", bob.pq_fingerprint())
    await alice("send", "--verified-only", "Plans", "verified")
    await until(lambda: "verified" in bob.texts, bob)
    assert bob.texts == ["loose 0", "loose 1", "verified"]
