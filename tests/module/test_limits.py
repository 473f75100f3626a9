"""Limits, policy for new rooms and the sweep, on a server with small settings."""

import asyncio

import pytest

from pqmatrix_synapse._rates import HourlyLimiter
from support.deployments import Observed
from support.raw import ONE_TIME, ROTATING
from support.world import PQ, encryption, ok, until

# What a test's wrap is charged.
SIZE = 1625 + len(b"header") + 256


@pytest.fixture(scope="module")
def server(postgres):
    config = {
        "max_body_bytes": "100000",
        "max_keys_per_device": 10,
        "max_ciphertext_bytes_per_sender": 7 * SIZE,
        "max_ciphertext_bytes_per_recipient": 5 * SIZE,
        "max_ciphertext_bytes_per_pair": 2 * SIZE,
        "max_claims_per_hour_per_pair": 2,
        "max_claims_per_hour_per_target": 5,
        "new_rooms_required": True,
        "sweep_interval_seconds": 1,
    }
    with Observed(postgres=postgres, **config) as server:
        yield server


async def test_too_many_keys_are_refused_whole(new_device):
    device = await new_device()
    full = await device.upload(10)
    status, error = await device.try_call("keys/upload", {"serial": 2, "one_time_keys": device.prekeys(ONE_TIME, 1)})
    assert (status, error["errcode"]) == (400, "M_TOO_LARGE")
    assert (await device.call("keys/upload", full))["serial"] == 1
    await device.upload(0)
    assert (await device.try_call("keys/upload", bytes(100_001)))[0] == 413


async def test_keys_must_be_signed_by_the_uploading_device(new_device):
    device, other = await new_device(), await new_device()
    [key] = device.prekeys(ROTATING, 1)
    for forged in (other.prekeys(ROTATING, 1)[0], key[:60] + bytes(20) + key[80:], key[:-1]):
        assert (await device.try_call("keys/upload", {"serial": 1, "rotating_key": forged}))[0] == 400


async def test_draining_a_device_is_slow_and_only_reaches_its_rotating_key(server, new_device):
    victim = await new_device()
    await victim.upload(10)
    limited = server.metric("pqmatrix_claims_total", result="rate_limited")

    async def kinds(claimer, count):
        return [(await claimer.claim(victim))[0][1] for _ in range(count)]

    assert await kinds(await new_device("mallory"), 10) == [ONE_TIME] * 2 + [ROTATING] * 8
    assert await kinds(await new_device("mallory"), 1) == [ROTATING]
    assert await kinds(await new_device(), 2) == [ONE_TIME] * 2
    assert await kinds(await new_device(), 2) == [ONE_TIME, ROTATING]
    assert (await victim.call("keys/count"))["one_time_keys"] == 5
    assert server.metric("pqmatrix_claims_total", result="rate_limited") == limited + 10


def test_a_rate_limit_refills_over_an_hour():
    limiter = HourlyLimiter()
    minutes = (0, 0, 0, 29, 30, 30, 600, 600, 600)
    assert [limiter.take(minute * 60_000, {"a": 2}) for minute in minutes] == [
        True,
        True,
        False,
        False,
        True,
        False,
        True,
        True,
        False,
    ]


async def flood(sender, *recipients, count):
    answers = await asyncio.gather(*(sender.deposit(*recipients, epoch=n.to_bytes(32)) for n in range(count)))
    return sum(len(recipients) - len(answer["refused"]) for answer in answers)


async def test_one_sender_cannot_fill_a_mailbox(new_device):
    victim, mallory, second, third = [await new_device() for _ in range(4)]
    await victim.upload(0)
    assert [await flood(sender, victim, count=20) for sender in (mallory, second, third)] == [2, 2, 1]
    stored = await victim.mailbox()
    assert await mallory.deposit(victim, epoch=stored[0]["epoch_id"]) == {"refused": []}
    await victim.call("ciphertexts/ack", {"ids": [item["id"] for item in stored]})
    assert await flood(mallory, victim, count=1) == 1


async def test_a_sender_has_a_quota_in_all(server, new_device):
    sender, *recipients = [await new_device() for _ in range(6)]
    for recipient in recipients:
        await recipient.upload(0)
    assert await flood(sender, *recipients, count=10) == 7
    await sender.deposit(roster=b"12345678")
    assert server.sql("SELECT * FROM pqmatrix_rosters WHERE sender = ?", sender.address[0]) == []


async def test_clients_lose_nothing_to_the_limits(world):
    alice, bob = await world.people("alice", "bob")
    assert not alice.should_upload_keys
    room = await world.room(alice, bob)
    for number in range(4):
        ok(await alice.room_rekey(room, ignore_unverified_devices=True))
        await alice.say(room, str(number))
    await world.sync(bob)
    assert (bob.labels, bob.unreadable) == (dict.fromkeys("0123", PQ), [])
    assert any(exchange.response["refused"] for exchange in world.proxy.seen("/ciphertexts/upload"))


async def test_new_encrypted_rooms_are_required_unless_their_creator_chose(world):
    sam = await world.login("sam", stock=True)
    for chosen, expected in ((None, "required"), ("preferred", "preferred")):
        room = ok(await sam.room_create(initial_state=[encryption(chosen)])).room_id
        assert (await sam.room_get_state_event(room, "m.room.encryption")).content["org.pqmatrix.policy"][
            "mode"
        ] == expected
    ok(await sam.room_create())


async def test_the_sweep_runs_by_itself_and_sets_the_gauges(server, new_device):
    device = await new_device()
    await device.upload(1)
    server.sql("DELETE FROM e2e_device_keys_json WHERE user_id = ?", device.address[0])
    await until(lambda: not server.sql("SELECT 1 FROM pqmatrix_devices WHERE user_id = ?", device.address[0]))
    await until(lambda: server.metric("pqmatrix_status", figure="disk_bytes"))
    assert server.metric("pqmatrix_one_time_keys_uploaded_total") >= 1
