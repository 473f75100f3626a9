import asyncio
import signal

import pytest

from cli.conftest import pair  # noqa: F401
from pqmatrix._cli.exit_codes import Exit

# ruff: noqa: F811


async def agree(*sides):
    for side in sides:
        await side.notes_that("Compare these")
        side.process.stdin.write(b"y\n")
    for side in sides:
        await side.ends()
    assert len({side.notes[2] for side in sides}) == 1


async def trust(person):
    return [device["trust"] for device in await person.json("devices")]


@pytest.mark.parametrize("as_people", [False, True], ids=["devices", "people"])
async def test_guests_compare_emoji_while_idle_listens_own_the_stores(world, pair, start, listen, owner, as_people):
    alice, bob, _ = pair
    for person in (alice, bob):
        await listen(person)
        if as_people:
            await person("cross-sign")
    waiting = await owner(bob)
    # One stream is still looking the asking device up when the other gets its first step.
    world.proxy.before("/keys/query", lambda _: asyncio.sleep(0.7))
    await agree(await start(alice, "verify", bob.user_id), waiting)
    assert await trust(alice) == await trust(bob) == ["verified"]
    assert not world.proxy.seen("m.key.verification.cancel")


async def test_a_request_that_came_while_only_listen_ran_can_still_be_answered(pair, start, listen):
    alice, bob, _ = pair
    await listen(bob)
    await (asking := await start(alice, "verify", bob.user_id)).notes_that("Waiting for the other side")
    await asyncio.sleep(1)
    await agree(asking, await start(bob, "verify"))


async def test_a_verification_outlives_its_owner_and_a_later_claim(world, pair, start, listen, owner):
    alice, bob, _ = pair
    for person in (alice, bob):
        await person("cross-sign")
    listener, release = await listen(alice), asyncio.Event()
    rule = world.proxy.before("m.key.verification.ready", lambda _: release.wait(), times=1)
    waiting = await owner(bob)
    asking = await start(alice, "verify", bob.user_id)
    await asking.until(lambda: rule.hits)
    await listener.ends(-signal.SIGKILL, by=signal.SIGKILL)
    idle = await owner(alice)
    release.set()
    # The owner serves its guests while it waits for the person's answer.
    await asking.notes_that("Compare these")
    await alice("status")
    await agree(asking, waiting)
    assert len((await idle.ends(Exit.INTERRUPTED, by=signal.SIGINT)).notes) == 1
    assert not world.proxy.seen("m.key.verification.cancel")
