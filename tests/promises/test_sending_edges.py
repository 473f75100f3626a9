"""What a sender knows after lost answers, absences and busy timelines, and what it reports as sent or owed."""

import nio
import pytest

from pqmatrix import Settings
from support.adversary import Eavesdropper, Loot
from support.services import on
from support.world import CLASSICAL, DAY, HOUR, ok, readable

LAZY_AND_SHORT = {"room": {"state": {"lazy_load_members": True}, "timeline": {"limit": 1}}}
HIDES_STATE = {"room": {"state": {"types": []}, "timeline": {"types": ["m.room.encrypted"]}}}


async def can_read(world, reader, witness, room, event_id):
    await world.sync(reader)
    return readable(reader, await world.raw_event(witness, room, event_id))


def no_keys(exchange):
    exchange.response = {"keys": [None]} if "keys" in exchange.response else {"one_time_keys": {}}


async def ignore(world, client, other):
    async with world.proxy._session.put(
        f"{world.server.url}/_matrix/client/v3/user/{client.user_id}/account_data/m.ignored_user_list",
        headers={"Authorization": f"Bearer {client.access_token}"},
        json={"ignored_users": {other.user_id: {}}},
    ) as response:
        assert response.status == 200


@on("defaults")
async def test_a_sync_that_is_asked_again_after_a_lost_answer_hides_no_kick(world):
    admin, bot, mallory = await world.people("admin", "bot", "mallory")
    room = await world.room(admin, bot, mallory)
    await world.sync(bot)
    await bot.say(room, "gives the server an answer to cache")
    world.proxy.after("/sync", lambda exchange: exchange.fail(502), client=bot, times=1)
    assert isinstance(await bot.sync(), nio.SyncError)
    ok(await admin.room_kick(room, mallory.user_id))
    ok(await bot.sync())
    assert not await can_read(world, mallory, admin, room, await bot.say(room, "after"))


@on("defaults")
async def test_cached_syncs_that_a_copy_of_the_store_never_saw_hide_no_kick(world):
    admin, mallory = await world.people("admin", "mallory")
    room, script = await world.room(admin, mallory), world.open(world.provision("script"))
    ok(await script.join(room))
    ok(await script.keys_upload())
    copy = await world.back_up(script)

    async def run_script(store):
        run = world.open(script.account, store)
        ok(await run.sync())
        ok(await run.room_typing(room))
        ok(await run.sync())
        return run

    await (await run_script(script.store_path)).close()
    ok(await admin.room_kick(room, mallory.user_id))
    restored = await run_script(copy)
    assert not await can_read(world, mallory, admin, room, await restored.say(room, "after"))


@pytest.mark.parametrize("while_out", ["room_send", "room_pq_status"])
async def test_the_members_from_before_we_left_get_no_key_when_we_are_back(world, while_out):
    admin, bot, mallory, newcomer = await world.people("admin", "bot", "mallory", "newcomer")
    room = await world.room(admin, bot, mallory)
    ok(await admin.room_kick(room, bot.user_id))
    await world.sync(bot)
    await (bot.try_to_say(room, "refused") if while_out == "room_send" else bot.room_pq_status(room))
    ok(await admin.room_ban(room, mallory.user_id))
    ok(await newcomer.join(room))
    await world.sync(bot, bot)
    ok(await bot.join(room))
    event_id = await bot.say(room, "back")
    assert [await can_read(world, reader, admin, room, event_id) for reader in (mallory, newcomer)] == [False, True]


async def test_no_plaintext_goes_to_a_room_that_was_encrypted_while_we_were_out(world):
    admin, bot = await world.people("admin", "bot")
    room = ok(await admin.room_create(preset=nio.RoomPreset.public_chat)).room_id
    ok(await bot.join(room))
    await world.sync(bot)
    ok(await admin.room_kick(room, bot.user_id))
    await world.sync(bot)
    assert isinstance(await bot.try_to_say(room, "refused"), nio.RoomSendError)
    ok(await admin.room_set_pq_policy(room, "required"))
    await world.sync(bot, bot)
    ok(await bot.join(room))
    await bot.try_to_say(room, "secret")
    assert [sent.request["body"] for sent in world.proxy.seen("/send/m.room.message")] == ["refused"]


async def test_a_rekey_that_came_while_its_device_was_blocked_counts_once_it_is_unblocked(world, pair):
    victim, bob, room = pair
    loot = Loot()

    async def sync(*clients):
        for client in clients:
            loot.take_classical(victim, bob)
            await client.catch_up()
        loot.take_classical(victim, bob)

    loot.take_kem(victim)
    await sync(victim, bob)
    await bob.say(room, "before")
    await sync(victim, bob)
    bob.blacklist_device(bob.device_of(victim))
    ok(await victim.rotate_keys())
    ok(await victim.room_rekey(room, ignore_unverified_devices=True))
    await sync(bob)
    bob.unblacklist_device(bob.device_of(victim))
    await bob.say(room, "after")
    await sync(victim)
    assert Eavesdropper(world.proxy.log, loot.curve, loot.kem, loot.psks).bodies == {"before"}


async def test_a_send_ends_while_lazy_syncs_keep_bringing_only_messages(world, pair):
    admin, bot, room = pair
    is_syncing = False

    async def chatter(_=None):
        nonlocal is_syncing
        if not is_syncing:
            is_syncing = True
            for _ in range(2):
                await admin.say(room, "busy")
            ok(await bot.sync(sync_filter=LAZY_AND_SHORT))
            is_syncing = False

    await chatter()
    world.proxy.after("/sync", chatter, client=bot)
    await bot.say(room, "gets a word in")


@pytest.mark.parametrize(
    ("sync_filter", "messages"),
    [({"room": {"timeline": {"limit": 0}}}, 1), (HIDES_STATE, 52)],
    ids=["no timeline", "no state"],
)
async def test_messages_of_an_ignored_user_hide_no_ban(world, sync_filter, messages):
    admin, bot, mallory, bore = await world.people("admin", "bot", "mallory", "bore")
    room = await world.room(admin, bot, mallory, bore)
    await ignore(world, bot, bore)
    await world.sync(bot)
    await bot.say(room, "before")
    await world.sync(bot)
    ok(await admin.room_ban(room, mallory.user_id))
    for _ in range(messages):
        await bore.say(room, "ignored")
    ok(await bot.sync(sync_filter=sync_filter))
    assert not await can_read(world, mallory, admin, room, await bot.say(room, "after"))


async def test_a_transaction_that_is_repeated_after_a_restart_reports_the_label_of_its_event(world):
    alice, sam = await world.login("alice"), await world.login("sam", stock=True)
    room = await world.room(alice, sam)
    message = (room, "m.room.message", {"msgtype": "m.text", "body": "once"}, "job-1", True)
    first = ok(await alice.room_send(*message))
    ok(await sam.room_leave(room))
    alice = await world.restart(alice)
    await world.sync(alice)
    again = ok(await alice.room_send(*message))
    assert (again.event_id, alice.protection(again)) == (first.event_id, CLASSICAL)


async def test_encrypt_wants_a_new_share_after_a_sync_that_may_hide_a_leave(world, pair):
    alice, _, room = pair
    ok(await alice.share_group_session(room, ignore_unverified_devices=True))
    ok(await alice.sync(sync_filter=HIDES_STATE))
    with pytest.raises(nio.GroupEncryptionError):
        alice.encrypt(room, "m.room.message", {})
    ok(await alice.share_group_session(room))
    assert alice.encrypt(room, "m.room.message", {})[0] == "m.room.encrypted"


async def test_a_rekey_whose_request_is_given_up_stays_owed(world, pair):
    alice, bob, room = pair
    outage = world.proxy.after("/keys/(claim|rotating)", no_keys)
    ok(await alice.room_rekey(room, ignore_unverified_devices=True))
    outage.remove()
    world.proxy.before("/sendToDevice/", lambda exchange: exchange.fail(400))
    named = []
    for _ in range(7):
        named.append([blocker.user_id for blocker in await alice.blockers(room)])
        world.advance(HOUR)
        await world.sync(alice)
    assert named == [[bob.user_id]] * 7


async def test_a_key_that_is_owed_to_a_device_with_a_weaker_kem_gets_settled(world):
    alice = await world.login("alice", pq=Settings(kem="ML-KEM-1024"))
    bob = await world.login("bob", pq=Settings(kem="ML-KEM-768"))
    room = await world.room(alice, bob)
    outage = world.proxy.after("/keys/(claim|rotating)", no_keys)
    await alice.say(room, "hello")
    outage.remove()
    for _ in range(4):
        world.advance(2 * HOUR)
        await world.sync(alice, bob, alice, bob)
    assert (bob.texts, await alice.blockers(room)) == (["hello"], [])


async def test_a_key_stays_owed_when_its_epoch_has_expired(world, pair):
    alice, bob, room = pair
    world.proxy.after("/keys/(claim|rotating)", no_keys)
    await alice.say(room, "hello")
    for wait in (38 * DAY, 2 * HOUR):
        world.advance(wait)
        await world.sync(alice)
    assert [blocker.user_id for blocker in await alice.blockers(room)] == [bob.user_id]
