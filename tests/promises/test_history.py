"""No message is lost to a policy, a lost store, a clock or a limit, and an unreadable one gives its true reason."""

import time

import msgspec
import pytest

from pqmatrix import Unreadable, VaultError
from pqmatrix._machine.base import limits
from support.adversary import Eavesdropper
from support.forger import Forger
from support.reference import Oracles
from support.reference_vault import open_parcel, open_slot, vault_secrets
from support.services import both_routes, on
from support.world import DAY, HOUR, MINUTE, PQ, ok, readable


def set_clock(client, seconds):
    client.parts.context.clock = lambda: time.time() + seconds


@pytest.mark.parametrize("mode", ["preferred", "required"])
async def test_what_was_sent_before_a_room_became_authenticated_stays_readable(world, mode):
    alice, bob, sam = *await world.people("alice", "bob"), await world.login("sam", stock=True)
    room = await world.room(alice, bob, sam, mode=mode)
    bob.verify_pq_fingerprint(bob.device_of(alice), alice.pq_fingerprint())
    ids = [await alice.say(room, "read before")]
    await world.sync(bob)
    alice.invalidate_outbound_session(room)
    ids.append(await alice.say(room, "sent while Bob was offline"))
    ok(await alice.room_set_pq_policy(room, "authenticated"))
    await world.sync(alice, bob)
    # Without a signature, only what was read before can count as verified.
    assert [(event.body, event.verified) for event in bob.heard] == [
        ("read before", True),
        ("sent while Bob was offline", False),
    ]
    recovery_key, new = await bob.vault_create(), await world.login("bob")
    await new.vault_restore(recovery_key)
    await world.sync(new)
    assert new.texts == bob.texts
    for reader in (alice, bob, new):
        assert [readable(reader, await world.raw_event(bob, room, event_id)) for event_id in ids] == [True, True]


async def test_a_key_that_was_lost_before_a_room_became_authenticated_is_asked_for(world, pair):
    alice, bob, room = pair
    await alice.say(room, "lost")
    ok(await alice.room_set_pq_policy(room, "authenticated"))
    world.lose_mail(bob)
    await world.sync(alice, bob, rounds=3)
    assert bob.labels == {"lost": PQ}


async def test_a_forged_past_of_an_authenticated_room_is_never_verified(world, pair):
    alice, bob, room = pair
    bob.verify_pq_fingerprint(bob.device_of(alice), alice.pq_fingerprint())
    forger = Forger(world, alice, bob)
    forger.loot.take_kem(bob)
    event = await world.raw_event(bob, room, await alice.say(room, "before"))
    session = forger.stolen_session(event.source["content"])
    ok(await alice.room_set_pq_policy(room, "authenticated"))
    await world.sync(bob)
    event.source["content"] = forger.event(session, room, "backdated")
    assert [bob.decrypt_event(event).verified for _ in range(2)] == [False, False]
    event.source |= {"content": forger.event(session, room, "later"), "origin_server_ts": int(time.time() * 1000)}
    assert not readable(bob, event)


@pytest.mark.parametrize("who_lost_it", ["the reader", "the other"])
async def test_signed_history_outlives_a_lost_store(world, who_lost_it):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob, mode="authenticated")
    await world.sync(alice, bob)
    ids = [await speaker.say(room, "history") for speaker in (alice, bob)]
    await world.sync(alice, bob)
    recovery_key, loser = await bob.vault_create(), bob if who_lost_it == "the reader" else alice
    await loser.close()
    await world.sync(reborn := world.open(loser.account))
    reader = reborn if loser is bob else await world.login("bob")
    assert await reader.vault_restore(recovery_key) == 2
    events = [reader.decrypt_event(await world.raw_event(reader, room, event_id)) for event_id in ids]
    assert [(reader.protection(event), event.verified) for event in events] == [(PQ, False)] * 2


@pytest.mark.parametrize("made_anew", [True, False])
async def test_a_deleted_vault_gets_no_new_keys_from_other_devices(world, pair, made_anew):
    laptop, bob, room = pair
    phone = await world.login("alice")
    await world.sync(bob)
    await laptop.vault_create("leaked")
    await phone.vault_restore("leaked")
    _, public, _, slot = msgspec.msgpack.decode(world.proxy.seen("/vault/create")[0].request["record"])
    await laptop.vault_delete()
    if made_anew:
        await laptop.vault_create("secret")
    await bob.say(room, "after the change")
    world.advance(HOUR)
    await world.sync(phone, phone)
    curve, kem, mac_key = vault_secrets(open_slot(slot, laptop.user_id, "leaked"))
    parcels = [upload.request["parcel"] for upload in world.proxy.seen("/vault/upload", phone)]
    keys = [key for parcel in parcels for _, key in open_parcel(Oracles([curve], [kem]), public, parcel, mac_key)]
    assert Eavesdropper(world.proxy.log, room_keys=keys).bodies == set()
    status = await phone.vault_status()
    assert (status.connected, status.pending_keys) == (False, 1)
    with pytest.raises(VaultError, match="deleted"):
        await phone.vault_back_up()
    if made_anew:
        await phone.vault_restore("secret")
        await phone.vault_back_up()
        assert await laptop.vault_restore("secret") == 1


@pytest.mark.parametrize("end", ["close", "logout"])
async def test_the_last_key_reaches_the_vault(world, pair, end):
    alice, _, room = pair
    await alice.say(room, "backed up at once")
    recovery_key = await alice.vault_create()
    alice.invalidate_outbound_session(room)
    await alice.say(room, "within the same minute")
    await getattr(alice, end)()
    assert await (await world.login("alice")).vault_restore(recovery_key) == 2


@pytest.mark.parametrize("stays_wrong", [True, False])
async def test_a_device_whose_clock_began_far_ahead_asks_for_lost_keys(world, stays_wrong):
    alice = await world.login("alice")
    bob = world.open(world.provision("bob"))
    bob.parts.store.state.created = int((time.time() + 30 * DAY) * 1000)
    set_clock(bob, 30 * DAY)
    await world.sync(bob)
    room = await world.room(alice, bob)
    set_clock(bob, 30 * DAY * stays_wrong)
    await alice.say(room, "lost")
    world.lose_mail(bob)
    await world.sync(bob, alice, bob)
    assert (bob.labels, list(map(bob.why_unreadable, bob.unreadable))) == ({"lost": PQ}, [Unreadable.NO_KEY])


@both_routes
async def test_peers_take_the_keys_of_a_device_whose_clock_was_set_back(world, pair):
    alice, bob, room = pair
    await alice.say(room, "knows Bob's key")
    for days in (0, 8, 16):
        set_clock(alice, days * DAY), set_clock(bob, (days - 30) * DAY)
        await world.sync(bob, alice)
        await alice.say(room, f"day {days}")
    await world.sync(bob)
    assert (bob.texts, bob.unreadable) == (["knows Bob's key", "day 0", "day 8", "day 16"], [])


@pytest.mark.parametrize("mode", ["required", "authenticated"])
async def test_43000_bytes_of_any_script_arrive(world, mode):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob, mode=mode)
    await world.sync(alice, bob)
    texts = [letter * (43_000 // len(letter.encode())) for letter in "aя語🔑"]
    for text in texts:
        await alice.say(room, text)
    await world.sync(bob)
    assert bob.texts == texts


@pytest.mark.parametrize("way_in", ["joined", "invited, seen", "invited, in history"])
async def test_a_newcomer_is_told_that_earlier_keys_will_not_come(world, pair, way_in):
    alice, _, room = pair
    newcomer = await world.login("newcomer")
    await alice.say(room, "earlier")
    if way_in != "joined":
        ok(await alice.room_invite(room, newcomer.user_id))
    if way_in == "invited, seen":
        await world.sync(newcomer)
    ok(await newcomer.join(room))
    ok(await newcomer.sync(sync_filter={"room": {"timeline": {"limit": 1}}}))
    chunk = ok(await newcomer.room_messages(room, limit=3)).chunk
    assert [reason.name for reason in map(newcomer.why_unreadable, chunk) if reason] == ["BEFORE_JOIN"]


async def test_a_new_device_and_a_refused_one_are_told_why(world, pair):
    alice, _, room = pair
    await alice.say(room, "before the login")
    laptop = await world.login("bob")
    alice.invalidate_outbound_session(room)
    event = await world.raw_event(alice, room, await alice.say(room, "before Alice heard of it"))
    await world.sync(laptop, alice, laptop)
    assert not readable(laptop, event)
    assert [laptop.why_unreadable(e).name for e in (*laptop.unreadable, event)] == [
        "BEFORE_LOGIN",
        "NO_KEY",
        "WITHHELD",
    ]


@pytest.mark.parametrize("age", [0, 3 * DAY], ids=["recent", "old"])
@pytest.mark.parametrize("first_to_verify", ["the old device", "the new device"])
async def test_history_comes_as_soon_as_our_two_devices_have_verified_each_other(world, pair, age, first_to_verify):
    alice, bob, room = pair
    world.proxy.after("/sync", lambda exchange: age_events(exchange.response, room, age))
    await alice.say(room, "history")
    await world.sync(bob)
    laptop = await world.login("bob")
    await world.sync(alice, bob, laptop)
    for viewer, other in [(bob, laptop), (laptop, bob)][:: 1 if first_to_verify == "the old device" else -1]:
        viewer.verify_device(viewer.device_of(other))
        await world.sync(laptop, bob, laptop)
    assert laptop.labels == {"history": PQ}


def age_events(sync, room, seconds):
    """Make the room, its members and its messages that much older."""
    for section in ("state", "timeline"):
        for event in sync.get("rooms", {}).get("join", {}).get(room, {}).get(section, {}).get("events", []):
            event["origin_server_ts"] -= seconds * 1000
            event["unsigned"]["age"] += seconds * 1000


async def test_our_own_verified_device_may_ask_for_a_whole_history(world, pair, monkeypatch):
    monkeypatch.setattr(limits, "ANSWERS", limits.Rate(2, limits.HOUR))
    alice, bob, room = pair
    for number in range(4):
        alice.invalidate_outbound_session(room)
        await alice.say(room, str(number))
    laptop = await world.login("bob")
    await world.sync(bob)
    bob.verify_device(bob.device_of(laptop)), laptop.verify_device(laptop.device_of(bob))
    world.advance(MINUTE)
    await world.sync(laptop, bob, laptop)
    assert laptop.texts == ["0", "1", "2", "3"]


@on("sqlite")
@pytest.mark.parametrize("store_sync_tokens", [True, False])
async def test_a_bot_that_restarts_for_each_message_meets_no_limit(world, pair, store_sync_tokens):
    """It restarts more often than any hourly limit below `ANSWERS` allows."""
    alice, bot, room = pair
    runs = limits.REQUESTS.times + 2
    for number in range(runs):
        await alice.say(room, f"question {number}")
        bot = await world.restart(bot, store_sync_tokens=store_sync_tokens)
        ok(await bot.sync())
        assert bot.texts[-1] == f"question {number}"
        await bot.say(room, f"answer {number}")
    for _ in range(2):
        await world.sync(alice)
    page = ok(await alice.room_messages(room, limit=2 * runs)).chunk
    assert list(map(alice.protection, page)) == [PQ] * 2 * runs
