"""Restores, downgrades and outages that the daily rotation and the weekly look for the module must notice."""

import pytest

from support.world import DAY, PQ


def one_time_ids(client):
    return {key_id for (key_id,) in client.query("SELECT id FROM prekeys WHERE kind = 1 AND retired IS NULL")}


async def live_a_day(world, client):
    world.advance(DAY)
    await world.sync(client, rounds=2)


@pytest.mark.parametrize("fault", ["request lost", "answer lost"])
async def test_a_failed_rotation_does_not_hide_that_the_store_was_restored(world, fault):
    bob = await world.login("bob")
    keys = one_time_ids(bob)
    world.server.sql("UPDATE pqmatrix_devices SET serial = serial + 1 WHERE user_id = ?", bob.user_id)
    intercept = world.proxy.before if fault == "request lost" else world.proxy.after
    intercept("keys/rotate", lambda exchange: exchange.fail(502), times=1)
    await live_a_day(world, bob)
    assert not one_time_ids(bob) & keys


async def test_a_message_is_read_at_once_after_the_module_goes_back_to_release_1(world):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob)
    world.proxy.before("keys/rotate|ciphertexts/next", lambda exchange: exchange.fail(404, "M_UNRECOGNIZED"))
    world.proxy.after("v1/capabilities", lambda exchange: exchange.response["features"].remove("combined"))
    await alice.say(room, "hello")
    await world.sync(bob, rounds=2)
    assert (bob.labels, bob.unreadable) == ({"hello": PQ}, [])


async def test_a_module_that_was_briefly_away_is_used_again_within_a_day(world):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob)
    away = world.proxy.before("org.pqmatrix/v1/", lambda exchange: exchange.fail(404, "M_UNRECOGNIZED"))
    await live_a_day(world, bob)
    away.remove()
    for _ in range(2):
        await live_a_day(world, bob)
    await alice.say(room, "hello")
    await world.sync(bob, rounds=2)
    assert bob.labels == {"hello": PQ}
