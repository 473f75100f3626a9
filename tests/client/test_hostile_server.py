"""A server that strips, swaps, replays and forges. It may stop messages; it gets no key and no false label."""

import copy
import random

import nio
import pytest
from unpaddedbase64 import encode_base64

from pqmatrix import Blocker, Obstacle, Protection, Settings
from support.services import both_routes, on
from support.world import CLASSICAL, DAY, HOUR, PQ, encryption, ok, readable


@pytest.fixture
async def pair(world):
    alice, bob = await world.people("alice", "bob")
    return alice, bob, await world.room(alice, bob)


def uploaded_keys(world, client):
    return next(
        e.request["device_keys"] for e in world.proxy.seen("v3/keys/upload", client) if "device_keys" in e.request
    )


async def show_devices(world, viewer, user_id, devices):
    """Make the viewer see this device list for a user."""
    world.proxy.after("/keys/query", lambda e: e.response["device_keys"].update({user_id: devices}), client=viewer)
    world.proxy.after("/sync", lambda e: e.response.update(device_lists={"changed": [user_id]}), client=viewer, times=1)
    await world.sync(viewer)


async def impostor(world, victim, **options):
    """Keys that the server made itself, correctly signed, under the victim's user and device id."""
    swallow = world.proxy.before("/keys/", lambda exchange: exchange.fail(400))
    fake = world.open((*victim.account[:2], "the server's own"), **options)
    await fake.keys_upload()
    swallow.remove()
    return fake, uploaded_keys(world, fake)


@pytest.mark.parametrize("trick", ["strip", "classical twin", "delete, then classical twin"])
async def test_a_pinned_device_cannot_be_made_classical(world, pair, trick):
    alice, bob, room = pair
    if trick == "strip":
        keys = {name: value for name, value in uploaded_keys(world, bob).items() if name != "org.pqmatrix.identity"}
    else:
        _, keys = await impostor(world, bob, stock=True)
    if trick.startswith("delete"):
        await show_devices(world, alice, bob.user_id, {})
        alice = await world.restart(alice)
    await show_devices(world, alice, bob.user_id, {bob.device_id: keys})
    await alice.say(room, "secret")
    await world.sync(bob, alice)
    assert world.classical_olm() == []
    assert alice.labels == {"secret": PQ}
    assert bob.texts == ([] if trick.startswith("delete") else ["secret"])
    if trick != "strip":
        assert await alice.blockers(room) == [Blocker(bob.user_id, bob.device_id, Obstacle.DOWNGRADED)]


async def test_keys_from_before_an_upgrade_stop_working_once_the_device_has_spoken(world):
    alice, old = await world.login("alice"), await world.login("bob", stock=True)
    room = await world.room(alice, old)
    old_keys = uploaded_keys(world, old)
    bob = await world.restart(old)
    await world.sync(bob)
    await show_devices(world, alice, bob.user_id, {bob.device_id: old_keys})
    await bob.say(room, "I have upgraded")
    await show_devices(world, alice, bob.user_id, {bob.device_id: old_keys})
    await alice.say(room, "secret")
    await world.sync(bob)
    assert (bob.labels["secret"], world.classical_olm()) == (PQ, [])


async def test_swapped_keys_of_a_verified_device_get_nothing(world, pair):
    alice, bob, room = pair
    alice.verify_device(alice.device_of(bob))
    _, keys = await impostor(world, bob)
    await show_devices(world, alice, bob.user_id, {bob.device_id: keys})
    await alice.say(room, "secret")
    assert not world.proxy.seen("/sendToDevice/(org.pqmatrix|m.room.encrypted)|/ciphertexts/upload")
    assert not alice.device_of(bob).verified


async def test_an_added_classical_device_lowers_the_label_or_gets_nothing(world, pair):
    alice, bob, preferred = pair
    required = await world.room(alice, bob, mode="required")
    await world.login("bob", stock=True)
    await world.sync(alice)
    await alice.say(required, "required")
    assert world.classical_olm() == []
    await alice.say(preferred, "preferred")
    await world.sync(alice, bob)
    assert alice.labels == bob.labels == {"required": PQ, "preferred": CLASSICAL}


@both_routes
@pytest.mark.parametrize("trick", ["none", "another device's", "flipped", "weaker suite"])
async def test_bad_prekeys_get_no_key_and_no_fallback_to_olm(world, pair, trick):
    alice, bob, room = pair
    mallory = await world.login("mallory")
    genuine = bob.parts.prekeys.rotating.encoded
    key = {
        "none": None,
        "another device's": mallory.parts.prekeys.rotating.encoded,
        "flipped": genuine[:100] + bytes([genuine[100] ^ 1]) + genuine[101:],
        "weaker suite": genuine[:51] + b"\1" + genuine[52:852] + genuine[-64:],
    }[trick]

    def swap(exchange):
        stock = {bob.user_id: {bob.device_id: {"any:id": key and encode_base64(key)}}}
        exchange.response = {"keys": [key]} if "keys" in exchange.response else {"one_time_keys": stock}

    world.proxy.after("/keys/(claim|rotating)", swap, client=alice)
    await alice.say(room, "delayed")
    assert not world.proxy.seen("/sendToDevice/|/ciphertexts/upload")
    world.proxy.reset()
    world.advance(HOUR)
    await world.sync(alice, bob)
    assert (bob.labels, world.classical_olm()) == ({"delayed": PQ}, [])


async def test_a_rotating_key_cannot_be_rolled_back(world, pair):
    alice, bob, room = pair
    old = bob.parts.prekeys.rotating
    await alice.say(room, "Alice knows the old key")
    ok(await bob.rotate_keys())
    ok(await bob.room_rekey(room, ignore_unverified_devices=True))
    await world.sync(alice)
    world.proxy.log.clear()

    def serve_old(exchange):
        stock = {bob.user_id: {bob.device_id: {"any:id": encode_base64(old.encoded)}}}
        exchange.response = {"keys": [old.encoded]} if "keys" in exchange.response else {"one_time_keys": stock}

    for is_hostile in (True, False, True):
        if is_hostile:
            world.proxy.after("/keys/(claim|rotating)", serve_old)
        ok(await alice.room_rekey(room))
        world.proxy.reset()
    wraps = [wrap for e in world.proxy.seen("/ciphertexts/upload") for _, _, wrap in e.request["wraps"]]
    assert wraps and all(wrap[1:9] != old.id for wrap in wraps)


@both_routes
async def test_a_one_time_key_that_is_handed_out_twice_costs_no_message(world, pair):
    alice, bob, room = pair
    carol = await world.login("carol")
    other = await world.room(carol, bob)
    await alice.say(room, "first use")
    first = next(e for e in world.proxy.seen("/keys/claim", alice) if "rotating" not in str(e.request)).response
    world.proxy.after(
        "/keys/claim", lambda e: "rotating" in str(e.request) or setattr(e, "response", first), client=carol
    )
    await carol.say(other, "second use")
    await world.sync(bob, carol, bob)
    assert bob.labels == {"first use": PQ, "second use": PQ}


async def test_swapped_ciphertexts_and_rosters_open_nothing(world, pair):
    alice, bob, room = pair
    other = await world.room(alice, bob)
    await alice.say(room, "one")
    await alice.say(other, "two")

    def swap(exchange):
        first, second = exchange.response["ciphertexts"]
        first["epoch_id"], second["epoch_id"] = second["epoch_id"], first["epoch_id"]

    world.proxy.after("/ciphertexts/next", swap, times=1)
    await world.sync(bob)
    assert (bob.texts, bob.query("SELECT * FROM epochs")) == ([], [])
    await world.sync(alice, bob)
    assert bob.labels == {"one": PQ, "two": PQ}


async def test_a_forged_roster_cannot_hide_a_leaver(world, pair):
    alice, bob, room = pair
    leaver = await world.login("leaver")
    await leaver.join(room)
    await world.sync(alice)
    await alice.say(room, "with the leaver")
    await leaver.room_leave(room)
    await world.sync(bob)
    forged = b"".join(sorted(client.parts.context.me.digest for client in (alice, bob)))
    rule = world.proxy.after("/rosters/", lambda exchange: exchange.response.update(roster=forged))
    await bob.say(room, "without")
    assert (rule.hits, bob.query("SELECT ours FROM epochs JOIN outbound ON epoch = epochs.id")) == (1, [(1,)])


@both_routes
async def test_replayed_and_misattributed_mail_changes_nothing(world, pair):
    alice, bob, room = pair
    world.advance(31 * DAY)  # so that the handshake uses the rotating key, whose secret stays
    ok(await alice.room_rekey(room, ignore_unverified_devices=True))
    await alice.say(room, "hello")
    mail = [{"type": e.to_device_type, "content": content} for e in world.proxy.log for _, _, content in e.to_device]
    world.inject_mail(bob, *({**event, "sender": "@mallory:elsewhere"} for event in mail))
    await world.sync(bob)
    await bob.say(room, "starts a session that a repeated rekey would end")
    bob.query("DELETE FROM channels")
    world.inject_mail(bob, *({**event, "sender": alice.user_id} for event in mail))
    await world.sync(bob)
    assert (bob.texts, bob.query("SELECT * FROM channels")) == (["hello"], [])
    assert bob.parts.store.outbound.live(room)
    assert not bob.query("SELECT * FROM devices WHERE user_id LIKE '@mallory%'")


@on("stock")  # The module would refuse.
@pytest.mark.parametrize("trick", ["preferred", "no policy", "redacted", "hidden"])
async def test_a_policy_cannot_be_loosened(world, trick):
    alice, sam = await world.login("alice"), await world.login("sam", stock=True)
    room = await world.room(alice, sam)
    event_id = ok(await alice.room_set_pq_policy(room, "required")).event_id
    await alice.close()
    if trick == "hidden":

        def hide(exchange):
            for section in ("state", "timeline"):
                events = exchange.response["rooms"]["join"][room][section]["events"]
                events[:] = [event for event in events if event["type"] != "m.room.encryption"]

        world.proxy.after("/sync", hide, client=alice, times=1)
        world.proxy.before("/state/m.room.encryption", lambda exchange: exchange.fail(404, "M_NOT_FOUND"))
    elif trick == "redacted":
        ok(await alice.room_redact(room, event_id))
    else:
        ok(await alice.room_put_state(room, "m.room.encryption", encryption(trick == "preferred" and trick)["content"]))
    alice = await world.restart(alice, store_sync_tokens=False)
    await world.sync(alice)
    await alice.say(room, "secret")
    await world.sync(alice)
    assert (alice.labels, world.classical_olm()) == ({"secret": PQ}, [])


async def test_a_floor_protects_a_newcomer_from_a_hidden_policy(world):
    sam, alice = await world.login("sam", stock=True), await world.login("alice", pq=Settings(min_mode="required"))
    await alice.say(await world.room(sam, alice), "secret")
    assert world.classical_olm() == []


@pytest.mark.parametrize("policy", [{"mode": "future"}, {"version": 2, "mode": "preferred"}, {"mode": ["x"]}, None, 1])
async def test_a_policy_that_is_not_understood_stops_sending(world, policy):
    sam, alice = await world.login("sam", stock=True), await world.login("alice")
    room = await world.room(sam, alice, **{"org.pqmatrix.policy": policy})
    with pytest.raises(nio.LocalProtocolError, match="does not understand"):
        await alice.say(room, "secret")
    ok(await sam.room_put_state(room, "m.room.encryption", encryption("required")["content"]))
    await world.sync(alice)
    await alice.say(room, "secret")


async def test_the_marker_decides_no_label(world, pair):
    alice, bob, room = pair
    sam = await world.login("sam", stock=True)
    mixed = await world.room(sam, bob)
    plain = ok(await sam.room_create(preset=nio.RoomPreset.public_chat)).room_id
    await bob.join(plain)
    await world.sync(sam)
    world.proxy.before("/send/", lambda exchange: exchange.request.update({"org.pqmatrix": 1}), client=sam)
    world.proxy.before("/send/", lambda exchange: exchange.request.pop("org.pqmatrix"), client=alice)
    await sam.say(mixed, "forged"), await sam.say(plain, "plain"), await alice.say(room, "stripped")
    await world.sync(bob)
    assert bob.labels == {"forged": CLASSICAL, "plain": Protection.NONE, "stripped": PQ}


async def test_a_forged_classical_request_gets_no_post_quantum_key(world, pair):
    alice, bob, room = pair
    event = await world.raw_event(alice, room, await alice.say(room, "secret"))
    phone = await world.login("alice", stock=True)
    await world.sync(alice)
    alice.verify_device(alice.device_of(phone))
    requests = [
        {"type": "m.room_key_request", "sender": c.user_id, "content": event.as_key_request(*c.account[:2]).content}
        for c in (bob, phone)
    ]
    world.inject_mail(alice, *requests)
    await world.sync(alice, phone)
    assert (world.classical_olm(), readable(phone, event)) == ([], False)


@pytest.mark.parametrize("status", [404, 403, 500, 429, 200])
@pytest.mark.parametrize("path", ["/org.pqmatrix/v1/", "/org.pqmatrix/v1/(keys|ciphertexts)"])
async def test_a_hidden_or_broken_module_leaves_the_stock_route(world, status, path):
    world.proxy.before(path, lambda exchange: exchange.fail(status))
    alice, bob = await world.people("alice", "bob")
    await alice.say(await world.room(alice, bob), "hello")
    await world.sync(bob)
    assert (bob.labels, bob.unreadable, world.classical_olm()) == ({"hello": PQ}, [], [])


def mangle(value, dice):
    """Change one thing somewhere in a response."""
    if isinstance(value, dict | list) and value and dice.random() < 0.85:
        value = copy.copy(value)
        key = dice.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = mangle(value[key], dice)
        return value
    if isinstance(value, str | bytes) and dice.random() < 0.5:
        return value[: dice.randrange(len(value) + 1)]
    return dice.choice([None, True, -1, 2**63, 1.5, "", "x" * 600, [], {}, [None], {"x": None}])


@both_routes
@pytest.mark.parametrize("seed", range(4))
async def test_mangled_responses_cause_no_crash_and_no_false_label(world, seed):
    people = alice, bob, carol = await world.people("alice", "bob", "carol")
    room = await world.room(*people, mode="required")
    dice = random.Random(seed)

    def sometimes_mangle(exchange):
        if dice.random() < 0.4:
            token = isinstance(exchange.response, dict) and exchange.response.get("next_batch")
            exchange.response = mangle(exchange.response, dice)
            if token and isinstance(exchange.response, dict):
                exchange.response["next_batch"] = token

    world.proxy.after("", sometimes_mangle)
    for number in range(25):
        speaker = dice.choice(people)
        await dice.choice([speaker.rotate_keys, speaker.keys_query, lambda s=speaker: s.room_rekey(room, True)])()
        await speaker.try_to_say(room, str(number))
        for person in people:
            await person.sync()
        world.advance(HOUR)
    assert world.classical_olm() == []
    assert world.proxy.seen("/send/") == world.proxy.seen("/send/m.room.encrypted/")
    assert {*alice.labels.values(), *bob.labels.values(), *carol.labels.values()} == {PQ}
