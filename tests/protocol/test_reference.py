"""The core's bytes, opened by an implementation that knows only docs/protocol.md."""

import hashlib

import msgspec
import pytest
from cryptography.hazmat.primitives.asymmetric import mldsa
from unpaddedbase64 import decode_base64

from pqmatrix import Settings
from support import reference
from support.adversary import Eavesdropper, Loot, open_store
from support.schemas import validate
from support.services import both_routes


@both_routes
@pytest.mark.parametrize("kem", ["ML-KEM-768", "ML-KEM-1024"])
async def test_it_opens_handshakes_outer_layers_wraps_and_sealed_keys(world, kem):
    alice, bob = [await world.login(name, pq=Settings(kem=kem)) for name in ("alice", "bob")]
    room = await world.room(alice, bob)
    loot, said = Loot(), set()
    loot.take_kem(alice, bob)
    for turn, speaker in enumerate([alice, alice, bob, alice, bob]):
        loot.take_classical(alice, bob)
        speaker.invalidate_outbound_session(room)
        for body in (f"turn {turn}", f"turn {turn} again"):
            await speaker.say(room, body)
            said.add(body)
        loot.take_classical(speaker)
        await world.sync(alice, bob)

    reader = Eavesdropper(world.proxy.log, loot.curve, loot.kem)
    assert reader.bodies == said
    assert len(reader.payloads) == 5
    for payload in reader.payloads:
        validate(payload, "events/payload")

    digests = [reference.Device(client.parts.context.me.encoded).digest for client in (alice, bob)]
    [(header,)] = bob.query("SELECT header FROM epochs")
    version, room_id, author, _, suite, roster_hash = msgspec.msgpack.decode(header)
    assert (version, room_id, author, suite) == (1, room, digests[0], {"ML-KEM-768": 2, "ML-KEM-1024": 3}[kem])
    assert roster_hash == reference.h("roster", b"".join(sorted(digests)))


async def test_the_identity_commits_to_an_ml_dsa_key_that_the_device_holds(world):
    alice = await world.login("alice")
    key = mldsa.MLDSA65PrivateKey.from_seed_bytes(bytes(open_store(alice)["identity"]["ml_dsa_seed"]))
    published = decode_base64(world.proxy.seen("/keys/upload")[0].request["device_keys"]["org.pqmatrix.identity"])
    assert (
        published[33:] == hashlib.sha256(b"org.pqmatrix.v1.ml-dsa-65\0" + key.public_key().public_bytes_raw()).digest()
    )
