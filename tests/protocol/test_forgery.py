"""An active quantum adversary. Each attack works in a `required` room, and fails in an `authenticated` one."""

from dataclasses import dataclass

import nio
import pytest
from unpaddedbase64 import encode_base64

from pqmatrix import Blocker, Obstacle, Unreadable
from support import reference
from support.adversary import attestations, pairwise_messages
from support.forger import SIGNATURE, Forger
from support.world import PQ, Client, ok


@dataclass
class Scene:
    alice: Client
    bob: Client
    room: str
    forger: Forger
    holds: bool

    async def say(self, body):
        """Returns the encrypted content."""
        await self.alice.say(self.room, body)
        return self.forger.world.proxy.seen("/send/", self.alice)[-1].request

    async def show(self, *contents, **options):
        await self.forger.show(self.bob, self.room, self.alice, *contents, **options)

    @property
    def refusals(self):
        return [self.bob.why_unreadable(event) for event in self.bob.unreadable]


@pytest.fixture(params=["required", "authenticated"])
async def scene(world, request):
    """Alice and Bob have pinned each other."""
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob, mode=request.param)
    await world.sync(alice, bob)
    return Scene(alice, bob, room, Forger(world, alice, bob), request.param == "authenticated")


def compare(viewer, other):
    viewer.verify_pq_fingerprint(viewer.device_of(other), other.pq_fingerprint())


async def test_a_member_forges_an_event_in_anothers_session(world, scene):
    alice, bob, forger = scene.alice, scene.bob, scene.forger
    compare(bob, alice)
    mallory = await world.login("mallory")
    forger.loot.take_kem(mallory)
    forger.loot.take_classical(mallory)
    await mallory.join(scene.room)
    await world.sync(mallory, mallory, alice)
    genuine = await scene.say("genuine")
    await world.sync(bob)

    session = forger.stolen_session(genuine)
    await scene.show(
        forger.event(session, scene.room, "unsigned"),
        forger.event(session, scene.room, "moved signature") | {SIGNATURE: genuine.get(SIGNATURE)},
        forger.event(session, scene.room, "own signature", forger.device(alice)),
    )
    forged = [] if scene.holds else ["unsigned", "moved signature", "own signature"]
    assert bob.texts == ["genuine", *forged]
    assert scene.refusals == [Unreadable.UNSIGNED] * (3 - len(forged))
    assert all(event.verified and bob.protection(event) is PQ for event in bob.heard)


async def test_a_replay_with_a_new_ed25519_signature(world, scene):
    genuine = await scene.say("pay Mallory")
    await world.sync(scene.bob)
    await scene.show(genuine, scene.forger.sign_again(genuine))
    assert scene.bob.texts == ["pay Mallory"] * (1 if scene.holds else 2)
    assert scene.refusals == [Unreadable.REPLAYED] + [Unreadable.UNSIGNED] * scene.holds


async def test_a_stripped_signature(world, scene):
    world.proxy.before("/send/", lambda exchange: exchange.request.pop(SIGNATURE, None))
    await scene.say("stripped")
    await world.sync(scene.bob)
    assert (scene.bob.texts, scene.refusals) == (([], [Unreadable.UNSIGNED]) if scene.holds else (["stripped"], []))


async def test_a_forged_handshake_and_room_key(world, scene):
    alice, bob, room, forger = scene.alice, scene.bob, scene.room, scene.forger
    compare(bob, alice)
    await scene.say("genuine")
    await world.sync(bob)
    pinned, recorded = forger.device(alice), pairwise_messages(world.proxy.log)[0].endorsement
    attempts = {
        "unendorsed": (pinned, None, False),
        "unendorsed, claims a signer": (pinned, None, True),
        "endorsed with another key": (pinned, forger.endorse, True),
        "recorded endorsement": (pinned, lambda *_: recorded or bytes(reference.ENDORSEMENT), False),
        "twin, unsigned": (forger.twin(alice), forger.endorse, False),
    }
    for body, (sender, endorse, signed) in attempts.items():
        session = forger.new_session()
        forger.mail(alice.user_id, sender, bob, forger.room_key(sender, bob, room, session, signed=signed), endorse)
        await scene.show(forger.event(session, room, body, sender if signed else None))
    assert bob.texts == ["genuine"] + ([] if scene.holds else ["unendorsed", "twin, unsigned"])
    assert scene.holds or bob.heard[1].verified


@pytest.mark.parametrize("scene", ["authenticated"], indirect=True)
async def test_an_unlisted_twin_signs_with_its_own_ml_dsa_key(scene):
    alice, bob, room, forger = scene.alice, scene.bob, scene.room, scene.forger
    for twin in (forger.twin(alice), forger.twin(alice, "OTHER")):
        session = forger.new_session()
        forger.mail(alice.user_id, twin, bob, forger.room_key(twin, bob, room, session, signed=True), forger.endorse)
        await scene.show(forger.event(session, room, "forged", twin))
    assert (bob.texts, scene.refusals) == ([], [Unreadable.UNSIGNED] * 2)


async def test_a_forged_request_for_a_key(world, scene):
    alice, bob, forger = scene.alice, scene.bob, scene.forger
    secret = await scene.say("secret")
    pinned = forger.device(bob)
    request = [2, forger.prekey(pinned, 3), [[1, scene.room, secret["session_id"], 0]]]
    forger.mail(bob.user_id, pinned, alice, request)
    await world.sync(alice, alice)
    assert forger.listen().bodies == (set() if scene.holds else {"secret"})


def serve_prekeys(world, scene, owner, attest):
    """Alice gets the forger's prekeys in the place of Bob's."""
    bob = scene.bob
    one_time, rotating = (scene.forger.prekey(owner, kind) for kind in (1, 2))
    attestation = attest(reference.h("prekey", one_time) + reference.h("prekey", rotating))
    by_algorithm = {"one_time": one_time, "rotating": rotating, "attestation": attestation}

    def swap(exchange):
        if "keys" in exchange.response:
            exchange.response = {"keys": [one_time if exchange.path.endswith("claim") else rotating]}
        else:
            algorithm = exchange.request["one_time_keys"][bob.user_id][bob.device_id]
            key = {f"{algorithm}:0": encode_base64(by_algorithm[algorithm.split(".")[2]])}
            exchange.response = {"one_time_keys": {bob.user_id: {bob.device_id: key}}}

    return world.proxy.after("/keys/(claim|rotating)", swap, client=scene.alice)


@pytest.mark.parametrize(
    ("server", "trick"),
    [("sqlite", "genuine attestation"), ("sqlite", "added hashes"), ("stock", "own attestation")],
    indirect=["server"],
)
async def test_forged_prekeys(world, scene, trick):
    forger, pinned = scene.forger, scene.forger.device(scene.bob)
    genuine = dict(attestations(world.proxy.log)).get(scene.bob.access_token, b"")
    attest = {
        "genuine attestation": lambda _: genuine,
        "added hashes": lambda hashes: genuine + hashes,
        "own attestation": lambda hashes: b"\1" + forger.endorse(pinned, "prekeys", hashes) + hashes,
    }[trick]
    serve_prekeys(world, scene, pinned, attest)
    await scene.say("secret")
    eavesdropper = forger.listen()
    assert eavesdropper.bodies == (set() if scene.holds else {"secret"})
    assert bool(eavesdropper.psks) == bool(eavesdropper.payloads) == (not scene.holds)


async def test_a_replaced_identity_under_a_pinned_device_id(world, scene):
    alice, bob, room, forger = scene.alice, scene.bob, scene.room, scene.forger
    twin = forger.twin(bob)
    listing = {bob.user_id: {bob.device_id: forger.device_keys(bob, twin)}}
    world.proxy.after("/keys/query", lambda e: e.response["device_keys"].update(listing), client=alice)
    world.proxy.after("/sync", lambda e: e.response.update(device_lists={"changed": [bob.user_id]}), times=1)
    serve_prekeys(world, scene, twin, lambda hashes: b"\1" + forger.endorse(twin, "prekeys", hashes) + hashes)
    await world.sync(alice)

    async def exchange(body):
        await scene.say(body)
        for signed in (True, False):
            session = forger.new_session()
            key = forger.room_key(twin, alice, room, session, signed=signed)
            forger.mail(bob.user_id, twin, alice, key, forger.endorse)
            await forger.show(alice, room, bob, forger.event(session, room, body, twin))
        return forger.listen().bodies, set(alice.texts)

    # Verifying the Ed25519 key, as stock clients do, proves nothing against this adversary.
    alice.verify_device(alice.device_of(bob))
    assert await exchange("before") == ((set(), set()) if scene.holds else ({"before"}, {"before"}))
    assert await alice.blockers(room) == [Blocker(bob.user_id, bob.device_id, Obstacle.REPLACED)] * scene.holds
    with pytest.raises(ValueError, match="not the fingerprint"):
        compare(alice, bob)

    # The comparison is all that stood in the way.
    alice.verify_pq_fingerprint(alice.device_of(bob), twin.fingerprint.hex())
    assert all("after" in bodies for bodies in await exchange("after"))


async def test_injected_plaintext(scene):
    shown, refused = [], []
    scene.bob.add_event_callback(lambda _, event: shown.append(event.body), (nio.RoomMessage, nio.StickerEvent))
    scene.bob.add_event_callback(lambda _, event: refused.append(event), nio.UnknownBadEvent)
    await scene.show({"msgtype": "m.text", "body": "text"}, kind="m.room.message")
    # A state key does not make a message into state.
    await scene.show({"body": "sticker", "url": "mxc://a/b", "info": {}}, kind="m.sticker", state_key="")
    assert shown == ([] if scene.holds else ["text", "sticker"])
    assert list(map(scene.bob.why_unreadable, refused)) == [Unreadable.UNSIGNED] * (2 - len(shown))


async def test_an_added_outer_relation(world, scene):
    reply = {"m.in_reply_to": {"event_id": await scene.alice.say(scene.room, "Shall I sell?")}}
    world.proxy.before("/send/", lambda exchange: exchange.request.update({"m.relates_to": reply}))
    await scene.say("Yes")
    await world.sync(scene.bob)
    assert scene.bob.texts == ["Shall I sell?", "Yes"]
    assert scene.bob.heard[-1].source["content"].get("m.relates_to") == (None if scene.holds else reply)


@pytest.mark.parametrize("scene", ["required"], indirect=True)
async def test_tightening_closes_old_sessions_and_old_events_to_the_forger(world, scene):
    alice, bob, room, forger = scene.alice, scene.bob, scene.room, scene.forger
    forger.loot.take_kem(bob)
    forger.listen()
    old = await world.raw_event(alice, room, await alice.say(room, "before"))
    session = forger.stolen_session(old.source["content"])
    await world.sync(bob)
    ok(await alice.room_set_pq_policy(room, "authenticated"))
    await world.sync(bob)
    await scene.show(forger.event(session, room, "backdated"), origin_server_ts=old.server_timestamp)
    assert (bob.texts, scene.refusals) == (["before"], [Unreadable.UNSIGNED])

    old.room_id = room
    old.source["content"]["m.relates_to"] = {"m.in_reply_to": {"event_id": "$a-later-question"}}
    assert "m.relates_to" not in bob.decrypt_event(old).source["content"]


@pytest.mark.parametrize("scene", ["authenticated"], indirect=True)
async def test_a_device_with_a_new_id_and_new_keys_is_read_but_not_verified(scene):
    """The limit of the promise: a server can add devices."""
    alice, bob, room, forger = scene.alice, scene.bob, scene.room, scene.forger
    compare(bob, alice)
    stranger, session = forger.stranger(alice), forger.new_session()
    key = forger.room_key(stranger, bob, room, session, signed=True)
    forger.mail(alice.user_id, stranger, bob, key, forger.endorse)
    await scene.show(forger.event(session, room, "from a new device", stranger))
    assert [(event.body, event.verified) for event in bob.heard] == [("from a new device", False)]
