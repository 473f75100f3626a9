import asyncio

import pytest

from support.providers import Cas, SsoHomeserver
from support.world import PQ, ok, until


@pytest.fixture(scope="module")
def server():
    """Its refreshable access tokens last three seconds, and each refresh token works until the next has been used."""
    with Cas() as cas, SsoHomeserver(cas) as server:
        yield server


async def test_processes_take_turns_to_renew_the_token(world, person, start, listen, owner):
    alice, bob = await person("alice", log_in=False), await world.login("bob")
    await alice("login", alice.user_id, "--server", world.proxy.url, "--refresh", stdin=alice.password)
    room_id = (await alice.json("room", "create", "Plans", "--invite", bob.user_id))["room_id"]
    ok(await bob.join(room_id))
    await bob.catch_up()
    listener, waiting, texts = await listen(alice), await owner(alice), []
    for turn in range(3):
        await asyncio.sleep(3)
        # It ends both long polls, so both processes meet the expired token at once.
        await bob.say(room_id, f"bob {turn}")
        await (await start(alice, "send", "Plans", f"alice {turn}")).ends()
        texts += [f"bob {turn}", f"alice {turn}"]
    await listener.hears(*texts)
    await until(lambda: len(bob.texts) == 3, bob)
    assert waiting.process.returncode is None and set(bob.labels.values()) == {PQ}
    refreshes = world.proxy.seen("/refresh$")
    assert len(refreshes) >= 3 and {refresh.status for refresh in refreshes} == {200}
    assert len({refresh.request["refresh_token"] for refresh in refreshes}) == len(refreshes)
