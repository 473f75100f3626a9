import nio
import pytest

from support.world import encryption, ok


@pytest.fixture
async def room(world):
    alice, sam = await world.login("alice"), await world.login("sam", stock=True)
    # From version 11, a redaction names its target in its content, so a state event can be one.
    created = await alice.room_create(
        room_version="11", preset=nio.RoomPreset.public_chat, initial_state=[encryption()]
    )
    await sam.join(created.room_id)
    await world.sync(alice, sam)
    return alice, sam, created.room_id


def refusal(response):
    assert (type(response).__name__[-5:], response.status_code) == ("Error", "M_FORBIDDEN")
    assert response.message.startswith("This room requires post-quantum encryption")
    return response.message


async def test_events_without_the_marker_are_refused_with_advice(room):
    alice, sam, room_id = room
    await sam.say(room_id, "fine while the room prefers")
    ok(await alice.room_set_pq_policy(room_id, "required"))
    assert "Send with a client that uses pqmatrix" in refusal(await sam.try_to_say(room_id, "classical"))
    for kind in ("m.room.message", "com.example"):
        request = nio.Api.room_send(
            sam.access_token, room_id, kind, {"msgtype": "m.text", "body": "x", "org.pqmatrix": 1}, kind
        )
        refusal(await sam._send(nio.RoomSendResponse, *request, (room_id,)))
    ok(await alice.room_redact(room_id, await alice.say(room_id, "post-quantum")))
    ok(await alice.update_room_topic(room_id, "state is not encrypted"))
    ok(await sam.room_leave(room_id))


async def test_the_policy_can_be_neither_weakened_nor_redacted(world, room):
    alice, _, room_id = room
    world.proxy.before("/state/", lambda _: None)  # Wrong on purpose, so not validated.
    first = ok(await alice.room_set_pq_policy(room_id, "required", min_kem="ML-KEM-768")).event_id
    for content in ({}, *(encryption(mode)["content"] for mode in (None, "preferred", "required", "typo"))):
        assert "at least as strict" in refusal(await alice.room_put_state(room_id, "m.room.encryption", content))
    assert "cannot be redacted" in refusal(await alice.room_redact(room_id, first))
    refusal(await alice.room_put_state(room_id, "m.room.redaction", {"redacts": first}))
    ok(await alice.room_set_pq_policy(room_id, "required", min_kem="ML-KEM-1024"))


async def test_authenticated_is_stricter_than_required(world):
    world.proxy.before("/state/", lambda _: None)
    sam = await world.login("sam", stock=True)
    room_id = ok(await sam.room_create(initial_state=[encryption("required")])).room_id
    await world.sync(sam)
    ok(await sam.room_put_state(room_id, "m.room.encryption", encryption("authenticated")["content"]))
    for mode in ("required", "preferred", "typo"):
        weaker = encryption(mode)["content"]
        assert "at least as strict" in refusal(await sam.room_put_state(room_id, "m.room.encryption", weaker))
    assert "Send with a client that uses pqmatrix" in refusal(await sam.try_to_say(room_id, "classical"))
