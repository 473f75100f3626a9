"""What the user learns inside Element: the proxy's answers, and Element's own warnings."""

import pytest

from element.peers import invite_to_new_room

pytestmark = pytest.mark.element


async def test_the_proxy_answers_and_an_unsigned_device_gets_a_shield(people, world):
    bob = await people.peer("bob")
    alice, _ = await people.behind_proxy("alice")
    room = await invite_to_new_room(bob, alice, "Sailing", "required")
    await bob.say(room, "From my laptop.")
    await alice.sees("From my laptop.")

    await alice.do("openRoom", "pqmatrix")
    sent = len(world.proxy.seen("/send/"))
    for command, answer in (("status", alice.user_id), ("status Sailing", "post-quantum")):
        before = await alice.lines()
        await alice.say(command)
        await alice.is_told(answer, but=before)
    await alice.screenshot("chat")
    assert len(world.proxy.seen("/send/")) == sent

    unsigned = world.open(world.provision("bob"))
    await world.sync(unsigned)
    await unsigned.say(room, "From a new device.")
    await alice.do("openRoom", "Sailing")
    warned = await alice.sees("From a new device.", lambda line: line.shield)
    await alice.screenshot("shield")
    assert warned.shield == "Encrypted by a device not verified by its owner."
    assert (await alice.sees("From my laptop.")).shield == ""
