"""Picking messages to answer, edit, react to and delete; direct chats; members and their identities."""

import nio

from chat.seat import chatting
from support.people import PASSWORD, register
from support.world import encryption, ok


async def test_picking_a_message_to_answer_edit_react_to_and_delete(world):
    alice, bob = await world.people("alice", "bob")
    sam = await world.login("sam", stock=True)
    room = await world.room(alice, bob)
    question = await bob.say(room, "Lunch?")
    await bob.say(room, "Anyone?")

    async def arrived(body):
        await seat.until(lambda: body in bob.texts, bob)
        return next(event for event in bob.heard if event.body == body)

    async with chatting(await world.restart(alice)) as seat:
        await seat.see("Anyone")
        await seat.pilot.press("up", "up")
        await seat.see(r">│ Lunch\?(?s:.*)r reply .* d delete")
        await seat.photograph("picking")
        await seat.pilot.press("r")
        await seat.enter("**Yes** <b>")
        reply = await arrived("**Yes** <b>")
        assert reply.formatted_body == "<strong>Yes</strong> &lt;b&gt;"
        assert reply.source["content"]["m.relates_to"] == {"m.in_reply_to": {"event_id": question}}

        # An edit that fails comes back as an edit.
        await seat.see(r"│ \*\*Yes")
        await seat.pilot.press("up", "e")
        world.proxy.before("/send/", lambda exchange: exchange.fail(403, "M_FORBIDDEN"), times=1)
        await seat.enter("!")
        await seat.see("Not sent")
        assert seat.draft == "/edit ^2 **Yes** <b>!"
        await seat.pilot.press("enter")
        await seat.see(r"<b>!(?s:.*)└ edited")

        await seat.pilot.press("up", "d")
        await seat.choose("Delete")
        await seat.see("A message of")
        assert "Yes" not in seat.screen and seat.screen.count("A message of") == 1

        await seat.enter("/thread Me")
        assert (await arrived("Me")).source["content"]["m.relates_to"]["rel_type"] == "m.thread"
        await seat.enter("/plain *as typed*")
        assert (await arrived("*as typed*")).formatted_body is None
        await seat.enter("/notice Out")
        assert isinstance(await arrived("Out"), nio.RoomMessageNotice)

        await seat.see("│ Out")
        await seat.pilot.press("up", "plus", "enter")
        await seat.choose("React unencrypted")
        await seat.see("│ 👍(?s:.*)Reacted, NOT ENCRYPTED")
        await seat.pilot.press("up", "d")
        await seat.choose("Delete")
        await seat.see("A reaction of")
        # Any other key ends the picking, and is typed.
        await seat.pilot.press("up", "h", "e")
        assert seat.draft == "he"
        await seat.pilot.press("ctrl+u")

        ok(await sam.join(room))
        await seat.see(r">\[CLASSIC\]")
        await seat.enter("/edit Back")
        await seat.see("Not sent: The message was post-quantum")
        await seat.pilot.press("escape")
        await seat.enter(f"/ban {sam.user_id} spam")
        await seat.choose("Give the reason")
        await seat.see("Banned")
        await seat.enter("/members")
        await seat.see(f"member +{bob.user_id}.*\n.*banned +{sam.user_id}")


async def test_a_direct_chat_from_both_sides_and_with_a_third_member(world):
    alice, bob, eve = await world.people("alice", "bob", "eve")
    invitation = await bob.room_create(invite=[alice.user_id], is_direct=True, initial_state=[encryption()])
    room = ok(invitation).room_id
    alice = await world.restart(alice)
    async with chatting(alice) as seat:
        await seat.see("to a direct chat")
        await seat.enter("/accept")
        await seat.see(f"─ To {bob.user_id} ─")
        assert ok(await alice.list_direct_rooms()).rooms == {bob.user_id: [room]}
        await seat.enter("psst")
        await seat.until(lambda: bob.texts == ["psst"], bob)

        ok(await bob.room_invite(room, eve.user_id))
        await seat.see(f"NOT PRIVATE: {eve.user_id} is in it")
        await seat.enter("secret")
        await seat.choose("Cancel")
        await seat.until(lambda: seat.draft == "secret")
        await seat.pilot.press("ctrl+u")
        await seat.enter(f"/dm {bob.user_id}")
        await seat.choose("Start it")
        await seat.see(f"policy required(?s:.*)─ To {bob.user_id} ─")
        await seat.photograph("direct")
        assert len(ok(await alice.list_direct_rooms()).rooms[bob.user_id]) == 2
    assert len(world.proxy.seen("/send/")) == 1


async def test_shared_history_and_a_changed_identity_are_marked(world):
    alice, carol = await world.people("alice", "carol")
    bob, impostor = map(world.open, await register(world, 2))
    await world.sync(bob, impostor)
    await alice.cross_sign()
    await bob.cross_sign()
    room = ok(await bob.room_create(initial_state=[encryption("required")])).room_id
    await bob.catch_up()
    await bob.say(room, "before")
    ok(await bob.room_invite(room, alice.user_id, share_history=True))
    async with chatting(await world.restart(alice)) as seat:
        await seat.enter("/accept")
        await seat.see(f"! shared by {bob.user_id}.*\n.*│ before")
        await seat.enter(f"/invite {carol.user_id} history")
        await seat.choose("Invite and share")
        await seat.see("got no history")

        original = await bob.say(room, "pay 10")
        await seat.see("pay 10")
        await impostor.catch_up()
        await impostor.cross_sign(replace=True, password=PASSWORD)
        await seat.see(f"IDENTITY CHANGED .F2.: {bob.user_id}(?s:.*)! The identity of")
        # The edit must not hide its warning behind the original's badge.
        new, relation = {"msgtype": "m.text", "body": "pay 99"}, {"rel_type": "m.replace", "event_id": original}
        edit = new | {"m.new_content": new, "m.relates_to": relation}
        ok(await impostor.room_send(room, "m.room.message", edit, ignore_unverified_devices=True))
        await seat.see("! the sender's identity has changed.*\n.*edit, not applied")
        await seat.photograph("identity")
        await seat.pilot.press("f2")
        await seat.see("Warning(?s:.*)/trust")
