"""Conversations on the KEMs from liboqs, and ML-KEM across three implementations."""

import json

import pytest
from cryptography.hazmat.primitives.asymmetric import mlkem
from unpaddedbase64 import decode_base64

from pqmatrix import Blocker, Obstacle, Settings, _core, _oqs
from pqmatrix._types import ML_KEMS, SUITES
from support.reference import h
from support.services import both_routes, on
from support.world import PQ

pytestmark = pytest.mark.usefixtures("liboqs")

FRODO = "FrodoKEM-976-AES"
PYCA = {
    "ML-KEM-768": (mlkem.MLKEM768PrivateKey, mlkem.MLKEM768PublicKey),
    "ML-KEM-1024": (mlkem.MLKEM1024PrivateKey, mlkem.MLKEM1024PublicKey),
}


async def converse(world, room, people, rounds=1):
    """Each message has a new Megolm session, so each uses the channels."""
    said = []
    for speaker in people * rounds:
        said.append(f"message {len(said)}")
        speaker.invalidate_outbound_session(room)
        await speaker.say(room, said[-1])
        await world.sync(*people)
    for person in people:
        assert (person.labels, person.unreadable) == (dict.fromkeys(said, PQ), [])
    assert world.classical_olm() == []


def channel_suites(client):
    return {suite for (suite,) in client.query("SELECT suite FROM channels")}


def pairwise(world):
    return [content for e in world.proxy.seen("/sendToDevice/org.pqmatrix.v1/") for _, _, content in e.to_device]


@pytest.mark.parametrize("kem", [FRODO, "BIKE-L3", "BIKE-L5", "sntrup761"])
async def test_a_conversation_with_the_module(world, kem):
    settings = Settings(kem=kem, min_kem="ML-KEM-512", ratchet_messages=1)
    people = [await world.login(name, pq=settings) for name in ("alice", "bob")]
    await converse(world, await world.room(*people), people, rounds=2)
    assert [channel_suites(person) for person in people] == [{SUITES[kem]}] * 2
    [upload] = world.proxy.seen("/ciphertexts/upload")
    assert {len(wrap) for _, _, wrap in upload.request["wraps"]} == {9 + _oqs._SUITES[kem].ciphertext + 48}


@both_routes
async def test_a_room_of_mixed_families(world):
    kems = ["ML-KEM-1024", FRODO, "BIKE-L5"]
    people = [await world.login(f"user{number}", pq=Settings(kem=kem)) for number, kem in enumerate(kems)]
    await converse(world, await world.room(*people), people)
    assert channel_suites(people[0]) == {SUITES[kem] for kem in kems[1:]}


@pytest.mark.parametrize(
    ("kem", "floor"), [("sntrup761", "ML-KEM-768"), (FRODO, "ML-KEM-1024")], ids=["category 2", "category 3"]
)
async def test_the_floor_goes_by_category(world, kem, floor):
    with pytest.raises(ValueError, match="weaker than min_kem"):
        Settings(kem=kem, min_kem=floor)
    alice = await world.login("alice", pq=Settings(min_kem=floor))
    weak = await world.login("weak", pq=Settings(kem=kem, min_kem="ML-KEM-512"))
    room = await world.room(alice, weak)
    await alice.say(room, "hello")
    await world.sync(weak, alice, weak)
    assert (weak.texts, len(weak.unreadable)) == ([], 1)
    assert await alice.blockers(room) == [Blocker(weak.user_id, weak.device_id, Obstacle.WEAK_KEM)]


@on("stock")
async def test_the_largest_messages_fit_the_stock_route(world):
    people = [await world.login(name, pq=Settings(kem=FRODO, ratchet_messages=1)) for name in ("alice", "bob")]
    await converse(world, await world.room(*people, mode="authenticated"), people, rounds=3)
    # A federation EDU holds 65,536 bytes, of which the names around the content can take about 1,500.
    assert 40_000 < max(len(json.dumps(content)) for content in pairwise(world)) < 64_000
    assert max(int.from_bytes(decode_base64(content["m"])[26:30]) for content in pairwise(world)) >= 2
    assert {e.status for e in world.proxy.seen("/sendToDevice/|v3/keys/upload")} == {200}


@both_routes
@pytest.mark.parametrize("mode", ["required", "authenticated"])
async def test_a_lost_key_is_recovered_on_frodokem(world, mode):
    alice, bob = [await world.login(name, pq=Settings(kem=FRODO, ratchet_messages=1)) for name in ("alice", "bob")]
    room = await world.room(alice, bob, mode=mode)
    await alice.say(room, "lost")
    world.lose_mail(bob)
    await world.sync(bob)
    assert (bob.texts, len(bob.unreadable)) == ([], 1)
    await world.sync(alice, bob, rounds=2)
    assert (bob.labels, channel_suites(bob), world.classical_olm()) == ({"lost": PQ}, {SUITES[FRODO]}, [])
    assert max(len(json.dumps(content)) for content in pairwise(world)) < 64_000


@pytest.mark.parametrize("kem", ["HQC-3", "HQC-5"])
def test_the_flawed_hqc_is_refused_with_its_cause(liboqs, kem):
    if "HQC-192" not in liboqs.get_supported_kem_mechanisms():
        pytest.skip("this liboqs has the corrected HQC")
    with pytest.raises(ValueError, match=rf"{kem} needs liboqs 0\.16.*CVE-2025-48946"):
        Settings(kem=kem)


@both_routes
async def test_a_sender_without_liboqs_sends_nothing_and_says_why(world, monkeypatch):
    alice, bob, frodo = *await world.people("alice", "bob"), await world.login("frodo", pq=Settings(kem=FRODO))
    room = await world.room(alice, bob, frodo)

    def missing(_):
        raise _oqs.Unavailable("liboqs-python is not installed")

    with monkeypatch.context() as patch:
        patch.setattr(_oqs, "_kem", missing)
        await alice.say(room, "hello")
        assert await alice.blockers(room) == [Blocker(frodo.user_id, frodo.device_id, Obstacle.UNAVAILABLE_KEM)]
    await world.sync(bob, frodo)
    assert (bob.labels, frodo.texts, len(frodo.unreadable)) == ({"hello": PQ}, [], 1)
    to_frodo = {e.to_device_type for e in world.proxy.log for user, _, _ in e.to_device if user == frodo.user_id}
    assert to_frodo == {"m.room_key.withheld"}
    assert {wrap[0] for e in world.proxy.seen("/ciphertexts/upload") for wrap in e.request["wraps"]} <= {bob.user_id}


class Core:
    """The core shows only a hash of a shared secret, so the others hash theirs too."""

    def __init__(self, kem, _):
        self.suite = SUITES[kem]
        self.public, self.secret = _core.kem_generate(self.suite)

    def encapsulate(self, public):
        return _core.kem_encapsulate(self.suite, public)

    def decapsulate(self, ciphertext):
        return _core.kem_decapsulate(self.secret, ciphertext)


class Liboqs:
    def __init__(self, kem, oqs):
        self.kem = oqs.KeyEncapsulation(kem)
        self.public = self.kem.generate_keypair()

    def encapsulate(self, public):
        ciphertext, shared = self.kem.encap_secret(public)
        return ciphertext, h("kem-check", shared)

    def decapsulate(self, ciphertext):
        return h("kem-check", self.kem.decap_secret(ciphertext))


class Pyca:
    def __init__(self, kem, _):
        private, self.public_type = PYCA[kem]
        self.secret = private.generate()
        self.public = self.secret.public_key().public_bytes_raw()

    def encapsulate(self, public):
        shared, ciphertext = self.public_type.from_public_bytes(public).encapsulate()
        return ciphertext, h("kem-check", shared)

    def decapsulate(self, ciphertext):
        return h("kem-check", self.secret.decapsulate(ciphertext))


@pytest.mark.parametrize("kem", ML_KEMS)
def test_ml_kem_agrees_between_implementations(liboqs, kem):
    ends = [kind(kem, liboqs) for kind in (Core, Liboqs, Pyca) if kind is not Pyca or kem in PYCA]
    for receiver in ends:
        for sender in ends * 10:
            ciphertext, check = sender.encapsulate(receiver.public)
            assert receiver.decapsulate(ciphertext) == check, (sender, receiver)
            assert receiver.decapsulate(bytes([ciphertext[0] ^ 1]) + ciphertext[1:]) != check
