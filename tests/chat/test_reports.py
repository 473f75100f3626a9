"""The chat reports what happened, and nothing more."""

import nio

from chat.seat import chatting
from support.world import encryption, ok


def bad_gateway(exchange):
    exchange.status, exchange.content_type, exchange.response = 502, "text/html", b"<html>Bad Gateway</html>"


def no_prekeys(exchange):
    keys = exchange.response.get("keys")
    exchange.response = {"keys": [None] * len(keys)} if keys else {"one_time_keys": {}}


async def test_a_proxys_error_page_is_a_failure(world):
    alice, bob = await world.people("alice", "bob")
    await world.room(alice, bob)
    async with chatting(await world.restart(alice)) as seat:
        world.proxy.before("/(invite|leave|join/|createRoom|send/|state/m.room.encryption)", bad_gateway)
        for typed, button in [
            ("/invite carol", None),
            ("/leave", "Leave"),
            ("/join #a:localhost", None),
            ("/create Plans", None),
            ("/policy required", "Set it"),
            ("hello", None),
        ]:
            await seat.enter(typed)
            if button:
                await seat.choose(button)
            await seat.until(lambda typed=typed: seat.draft == typed)
            await seat.see("! .*The server .*status 502")
            await seat.pilot.press("ctrl+u")


async def test_a_file_is_reported_with_its_own_label_though_the_room_changes_during_the_upload(world, tmp_path):
    alice, sam = await world.login("alice"), await world.login("sam", stock=True)
    room = ok(await alice.room_create(preset=nio.RoomPreset.public_chat)).room_id
    (path := tmp_path / "a.txt").write_text("a")
    alice = await world.restart(alice)
    async with chatting(alice, size=(120, 24)) as seat:

        async def encrypt(_):
            ok(await alice.room_put_state(room, "m.room.encryption", encryption()["content"]))
            await seat.see(r">\[PQ\]")

        async def join(_):
            ok(await sam.join(room))
            await seat.see(r">\[CLASSIC\]")

        world.proxy.after("/media/.*/upload", encrypt, times=1)
        await seat.enter(f"/send {path}")
        await seat.choose("Send unencrypted")
        await seat.see("Sent a.txt, NOT ENCRYPTED")
        world.proxy.after("/media/.*/upload", join, times=1)
        await seat.enter(f"/send {path}")
        await seat.see("! Sent a.txt, classical, though the room was post-quantum")


async def test_a_key_that_is_still_owed_is_named(world):
    alice, bob = await world.people("alice", "bob")
    await world.room(alice, bob)
    world.proxy.after("/keys/(claim|rotating)", no_prekeys)
    async with chatting(await world.restart(alice), size=(140, 24)) as seat:
        await seat.enter("hello")
        await seat.see(f"Key still owed to {bob.user_id}(?s:.*)has not reached {bob.user_id} {bob.device_id}")


async def test_43_000_bytes_of_cyrillic_arrive_in_an_authenticated_room(world):
    alice, bob = await world.people("alice", "bob")
    await world.room(alice, bob, mode="authenticated")
    text = ("я" * 49 + ", ") * 430
    async with chatting(await world.restart(alice)) as seat:
        await seat.enter(text)
        await seat.until(lambda: bob.texts or "Not sent" in seat.screen, bob)
    assert bob.texts == [text]
