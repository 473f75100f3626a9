"""Recovery is automatic, bounded, and never goes through classical Olm."""

import nio
import pytest

from pqmatrix import Blocker, Obstacle
from support.services import both_routes
from support.world import CLASSICAL, DAY, MINUTE, PQ, ok, readable


@pytest.fixture
async def pair(world):
    alice, bob = await world.people("alice", "bob")
    yield alice, bob, await world.room(alice, bob)
    assert world.classical_olm() == []


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM pqmatrix_ciphertexts",
        "UPDATE pqmatrix_ciphertexts SET header = epoch_id",
        "UPDATE pqmatrix_ciphertexts SET wrap = substr(wrap, 1, 1600)",
    ],
)
async def test_a_lost_or_bad_ciphertext(world, pair, damage):
    alice, bob, room = pair
    await alice.say(room, "first")
    world.server.sql(f"{damage} WHERE sender = ?", alice.user_id)
    await world.sync(bob, alice, bob)
    # The PSK itself came back, so the next session needs no request.
    alice.invalidate_outbound_session(room)
    await alice.say(room, "second")
    await world.sync(bob)
    assert (bob.texts, set(bob.labels.values()), len(bob.unreadable)) == (["first", "second"], {PQ}, 1)


async def test_any_holder_makes_up_for_a_dishonest_author(world, pair):
    alice, bob, room = pair
    author = await world.login("author")
    await author.join(room)
    await world.sync(author, alice)

    def leave_bob_out(exchange):
        exchange.request["wraps"] = [wrap for wrap in exchange.request["wraps"] if wrap[0] != bob.user_id]

    world.proxy.before("/ciphertexts/upload", leave_bob_out)
    await author.say(room, "from the author, who never answers")
    await world.sync(alice)
    await alice.say(room, "from an honest holder")
    await world.sync(bob, alice, bob)
    assert list(bob.labels.values()) == [PQ, PQ]


@both_routes
async def test_a_lost_handshake(world, pair):
    alice, bob, room = pair
    await alice.say(room, "first")
    world.lose_mail(bob)
    world.proxy.after("/sync", lambda exchange: exchange.response.pop("rooms"), client=bob, times=1)
    await world.sync(bob)
    alice.invalidate_outbound_session(room)
    await alice.say(room, "second")
    await world.sync(bob, alice, bob)
    assert bob.labels == {"second": PQ}
    # The repair brought the key of the event that Bob never saw, too.
    assert [event.body for event in ok(await bob.room_messages(room, limit=2)).chunk] == ["second", "first"]


@both_routes
async def test_a_restored_backup(world, pair):
    alice, bob, room = pair
    for speaker in (alice, bob):
        await speaker.say(room, "before the backup")
        await world.sync(alice, bob)
    backup = await world.back_up(bob)
    for number in range(3):
        ok(await bob.rotate_keys())
        for speaker in (bob, alice):
            ok(await speaker.room_rekey(room))
            await speaker.say(room, f"forgotten {number} {speaker.user_id}")
            await world.sync(alice, bob)

    bob = await world.restart(bob, backup, store_sync_tokens=True)
    await world.sync_past_cache(bob)
    await bob.say(room, "from the restored store")
    ok(await alice.room_rekey(room))
    await alice.say(room, "to the restored store")
    for _ in range(2):
        await world.sync(alice, bob, rounds=2)
        world.advance(MINUTE)
    assert sorted(bob.texts) == [
        *(f"forgotten {number} {alice.user_id}" for number in range(3)),
        "to the restored store",
    ]
    assert (alice.texts.count("from the restored store"), {*alice.labels.values(), *bob.labels.values()}) == (1, {PQ})

    newcomer = await world.login("newcomer")
    await newcomer.say(await world.room(newcomer, bob), "a first contact afterwards")
    await world.sync(bob)
    assert bob.texts[-1] == "a first contact afterwards"


async def test_a_restored_sender_does_not_reuse_a_session_that_others_have_since_held(world, pair):
    alice, bob, room = pair
    visitor = await world.login("visitor")
    await alice.say(room, "before the backup")
    await world.sync(alice)
    backup = await world.back_up(alice)
    await visitor.join(room)
    await world.sync(alice)
    await alice.say(room, "with the visitor")
    await visitor.room_leave(room)
    alice = await world.restart(alice, backup)
    await world.sync(alice)
    await alice.say(room, "one")
    event = await world.raw_event(alice, room, await alice.say(room, "two"))
    await world.sync(visitor, bob)
    assert (readable(visitor, event), readable(bob, event)) == (False, True)


async def test_a_restored_backup_with_a_stock_peer(world):
    sam, bob = await world.login("sam", stock=True), await world.login("bob")
    room = await world.room(sam, bob)
    backup = await world.back_up(bob)
    for speaker in (bob, sam, bob):
        await speaker.say(room, "forgotten")
        await world.sync(sam, bob)
    bob = await world.restart(bob, backup)
    if world.server.has_defaults:
        await world.sync_past_cache(bob)
    for body in ("wedges", "healed"):
        sam.invalidate_outbound_session(room)
        await sam.say(room, body)
        await world.sync(bob, sam)
    await bob.say(room, "from the restored store")
    await world.sync(sam)
    assert (bob.labels["healed"], sam.texts[-1]) == (CLASSICAL, "from the restored store")


@both_routes
async def test_a_store_that_was_reset_under_the_same_device_id(world, pair):
    alice, bob, room = pair
    await alice.say(room, "to the old store")
    await world.sync(bob)
    await bob.close()
    bob = world.open(bob.account)
    await world.sync_past_cache(bob)
    await world.sync(alice)
    await alice.say(room, "to the new store")
    await bob.say(room, "from the new store")
    await world.sync(bob, alice)
    assert bob.labels == {"to the new store": PQ, "from the new store": PQ}
    assert alice.texts == ["from the new store"]
    assert not [exchange for exchange in world.proxy.log if exchange.status == 400]


async def test_a_verified_device_that_was_reset_gets_nothing_until_the_user_decides(world, pair):
    alice, bob, room = pair
    alice.verify_device(alice.device_of(bob))
    await bob.close()
    bob = world.open(bob.account)
    await world.sync_past_cache(bob)
    await world.sync(alice)
    await alice.say(room, "withheld")
    await bob.say(room, "not verified")
    assert await alice.blockers(room) == [Blocker(bob.user_id, bob.device_id, Obstacle.IDENTITY_CHANGED)]
    await world.sync(alice)
    assert not alice.heard[-1].verified
    alice.ignore_device(alice.device_of(bob))
    await alice.say(room, "accepted")
    await world.sync(bob, alice, bob)
    assert bob.texts == ["accepted"]


@pytest.mark.parametrize("fate", ["lost", "rolled back"])
async def test_a_module_database_that_was_lost_or_rolled_back(world, pair, fate):
    alice, bob, room = pair
    sql, tables = world.server.sql, ("pqmatrix_devices", "pqmatrix_one_time_keys", "pqmatrix_ciphertexts")
    backup = {table: sql(f"SELECT * FROM {table}") if fate == "rolled back" else [] for table in tables}
    await alice.say(room, "uses up a one-time key")
    await world.sync(bob)
    ok(await bob.rotate_keys())
    for table, rows in backup.items():
        sql(f"DELETE FROM {table}")
        for row in rows:
            sql(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", *row)

    carol = await world.login("carol")
    await carol.say(await world.room(carol, bob), "before Bob notices")
    await world.sync(bob, carol, bob)
    assert bob.labels["before Bob notices"] is PQ
    world.advance(DAY)
    await world.sync(bob)
    assert sql("SELECT rotating_key_id FROM pqmatrix_devices WHERE user_id = ?", bob.user_id) == [
        (bob.parts.prekeys.rotating.id,)
    ]


async def test_asking_a_silent_sender_stops(world, pair):
    alice, bob, room = pair
    for _ in range(5):
        alice.invalidate_outbound_session(room)
        await alice.say(room, "lost")
    world.lose_mail(bob)
    for _ in range(12):
        await world.sync(bob, rounds=2)
        world.advance(2 * DAY)
    assert len(world.proxy.seen("/sendToDevice/", bob)) == 8
    await world.sync(alice, bob)
    assert bob.texts == ["lost"] * 5


async def test_a_message_from_a_device_that_has_logged_out_is_read(world, pair):
    _, bob, room = pair
    once = await world.login("alice")
    await once.say(room, "goodbye")
    ok(await once.logout())
    await world.sync(bob)
    assert bob.labels == {"goodbye": PQ}


async def test_own_devices_forward_only_between_verified_ones_and_keep_the_label(world, pair):
    alice, bob, room = pair
    await alice.say(room, "history")
    await world.sync(bob)
    laptop, requests = await world.login("bob"), []
    bob.add_to_device_callback(requests.append, nio.RoomKeyRequest)
    laptop.verify_device(laptop.device_of(bob))
    ok(await laptop.request_room_key(laptop.unreadable[0]))
    await world.sync(bob, alice, laptop)
    assert laptop.texts == []
    assert requests == bob.get_active_key_requests(laptop.user_id, laptop.device_id)
    assert not bob.continue_key_share(requests[0])
    bob.verify_device(bob.device_of(laptop))
    assert bob.continue_key_share(requests[0])
    await world.sync(bob, laptop)
    assert (laptop.labels, laptop.heard[0].verified) == ({"history": PQ}, False)


async def test_a_classical_device_of_our_own_is_forwarded_only_classical_keys(world):
    alice, bob, sam = *await world.people("alice", "bob"), await world.login("sam", stock=True)
    await alice.say(await world.room(alice, bob), "post-quantum")
    await alice.say(await world.room(alice, bob, sam), "classical")
    await world.sync(bob)
    phone = await world.login("bob", stock=True)
    await world.sync(bob)
    bob.verify_device(bob.device_of(phone))
    phone.verify_device(phone.device_of(bob))
    for event in phone.unreadable:
        ok(await phone.request_room_key(event))
    await world.sync(bob, phone)
    assert [phone.decrypt_event(event).body for event in phone.unreadable if readable(phone, event)] == ["classical"]
    assert len(phone.unreadable) == 2


async def test_a_refusal_does_not_cover_later_messages(world, pair):
    alice, _, room = pair
    await alice.say(room, "before the laptop")
    laptop = await world.login("bob")
    await world.sync(alice, laptop)
    await alice.say(room, "after")
    world.lose_mail(laptop)
    await world.sync(laptop, alice, laptop)
    assert laptop.labels == {"after": PQ}
