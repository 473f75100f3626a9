"""What every release ignores, so that a later one can add to the protocol."""

import msgspec

from pqmatrix._core import verify_prekeys
from pqmatrix._machine.base import wire
from support.forger import Forger
from support.reference import label
from support.world import PQ


async def test_extra_fields_elements_and_payload_types_are_ignored(world):
    alice, bob = await world.people("alice", "bob")
    room = await world.room(alice, bob, **{"org.pqmatrix.policy": {"version": 1, "mode": "required", "more": True}})
    world.proxy.before("/send/", lambda e: e.request.update({"org.pqmatrix": 2, "org.pqmatrix.more": "AAAA"}))
    await alice.say(room, "an extra policy key, another marker and an extra field")
    await world.sync(bob)
    forger = Forger(world, alice, bob)
    sender, session = forger.device(alice), forger.new_session()
    forger.mail(alice.user_id, sender, bob, [7, b"a type from the future"])
    room_key = forger.room_key(sender, bob, room, session, signed=False)
    forger.mail(alice.user_id, sender, bob, [*room_key, [2, b"more"], {"more": 1}, 3])
    await forger.show(bob, room, alice, forger.event(session, room, "trailing elements"))
    assert list(bob.labels.values()) == [PQ, PQ]

    for more in ([b"more"], [{"more": 1}, 2]):
        assert wire.decode_header(msgspec.msgpack.encode([1, room, bytes(8), 0, 3, bytes(32), *more])).suite == 3

    body = bytearray(forger.prekey(sender, 2)[:-64])
    body[2:10] = b"any id \1"
    prekey = bytes(body) + forger._sign_as(sender.ed25519, label("prekey") + sender.descriptor + bytes(body))
    assert verify_prekeys([(sender.descriptor, prekey)])[0].id == b"any id \1"
