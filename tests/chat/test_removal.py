"""Being put out of a room while there is unsent text for it."""

import asyncio

import nio
import pytest

from chat.seat import chatting
from support.world import ok


def named(name):
    return [{"type": "m.room.name", "content": {"name": name}}]


@pytest.mark.parametrize(("action", "words"), [("room_kick", "removed"), ("room_ban", "banned")])
async def test_a_removal_is_explained_and_the_draft_stays_with_its_room(world, action, words):
    alice, bob = await world.people("alice", "bob")
    attic = await world.room(bob, alice, state=named("Attic"))
    boat = await world.room(bob, alice, state=named("Boat"))
    async with chatting(await world.restart(alice), size=(120, 24)) as seat:
        await seat.paste("for the attic")
        await bob.say(attic, "goodbye")
        ok(await getattr(bob, action)(attic, alice.user_id, "too [PQ ✓] loud"))
        await seat.see(rf"│ goodbye(?s:.*){bob.user_id} {words} you from this room: too \(PQ v\) loud")
        await seat.pilot.press("enter")
        await seat.see(f"! {bob.user_id} {words} you")
        assert seat.draft == "for the attic"

        await seat.pilot.press("ctrl+n")
        await seat.see(r">\[PQ\] Boat")
        assert seat.draft == ""
        await seat.pilot.press("ctrl+n")
        await seat.until(lambda: seat.draft == "for the attic")
        await seat.pilot.press("ctrl+u")
        await seat.enter("/leave")
        await seat.lose_sight_of("Attic")
    assert not world.proxy.seen(f"{boat}/send/")


async def test_queued_text_and_an_open_dialog_stay_with_the_room_that_we_were_put_out_of(world):
    alice, bob = await world.people("alice", "bob")
    attic = ok(await bob.room_create(name="Attic", preset=nio.RoomPreset.public_chat)).room_id
    ok(await alice.join(attic))
    await world.room(bob, alice, state=named("Boat"))
    alice = await world.restart(alice)
    async with chatting(alice, size=(120, 24)) as seat:
        await seat.enter("psst")
        await seat.see("Send unencrypted")
        ok(await bob.room_kick(attic, alice.user_id))
        await seat.until(lambda: attic not in alice.rooms)
        await seat.choose("Send unencrypted")
        await seat.see(f"Not sent: {bob.user_id} removed you")
        assert seat.draft == "psst"
        assert not world.proxy.seen("/send/")

        ok(await bob.room_invite(attic, alice.user_id))
        await seat.see(r">\[INVITE\] Attic")
        ok(await alice.join(attic))
        await seat.see(r">\[PLAIN\] Attic")
        release = asyncio.Event()
        world.proxy.before("/send/", lambda _: release.wait())
        await seat.pilot.press("enter")
        await seat.enter("more")
        ok(await bob.room_kick(attic, alice.user_id))
        await seat.see(r">\[REMOVED\] Attic")
        release.set()
        await seat.until(lambda: seat.draft == "psst\nmore")
    assert [(attic in exchange.path, exchange.status) for exchange in world.proxy.seen("/send/")] == [(True, 403)]
