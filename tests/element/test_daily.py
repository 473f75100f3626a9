"""Element behind the proxy does a day's work with a pqmatrix peer in a `required` room."""

import nio
import pytest

from element.harvest import leaks, take_secrets
from element.peers import fetch_file, hear, invite_to_new_room, post, post_file, relation
from support.adversary import Eavesdropper, Loot
from support.world import PQ, until

pytestmark = pytest.mark.element

LINK = "https://harbour.example/tide-table"
GREETING = f"Shall we sail on Friday? {LINK}"
QUESTION = "Gladly. When do we cast off?"
REPLY = "At nine, with the tide."
ADDITION = " (if the wind holds)"
CORRECTION = "Gladly. When do we cast off, and from where?"
IN_THREAD, BACK_IN_THREAD = "From the north pier.", "I will bring the charts."
AFTER_RELOAD, BACK_AFTER_RELOAD = "Back again.", "Welcome back."
CREW_LIST, PROVISIONS = b"Skipper: Alice. Mate: Bob.", b"Water, bread and oranges."
BACKLOG = [f"Logbook entry {number:02}." for number in range(60)]
# What the recorded traffic must not hold.
PLAINTEXTS = [
    *(GREETING, "harbour.example", QUESTION, REPLY, ADDITION, CORRECTION, IN_THREAD, BACK_IN_THREAD),
    *(AFTER_RELOAD, BACK_AFTER_RELOAD, "crew-list", "provisions", CREW_LIST.decode(), PROVISIONS.decode()),
    *("Logbook entry", "👍", "🎉"),
]


async def talk(alice, bob, room):
    """Messages, a reply, and an edit and a reaction each way. Returns the id of Alice's reply."""
    greeting = await alice.say(GREETING)
    assert (await hear(bob, GREETING)).body == GREETING
    question = await bob.say(room, QUESTION)
    assert (await alice.sees(QUESTION)).text == QUESTION

    await alice.do("reply", question, REPLY)
    assert relation(await hear(bob, REPLY))["m.in_reply_to"] == {"event_id": question}
    reply = await alice.sees(REPLY, lambda line: line.is_sent and line.quote == QUESTION)

    await alice.do("appendByEdit", greeting.id, ADDITION)
    edit = await hear(bob, ADDITION)
    assert relation(edit) == {"rel_type": "m.replace", "event_id": greeting.id}
    assert edit.source["content"]["m.new_content"]["body"] == GREETING + ADDITION
    corrected = {"msgtype": "m.text", "body": CORRECTION}
    replacing = {"rel_type": "m.replace", "event_id": question}
    await post(bob, room, {**corrected, "m.new_content": corrected, "m.relates_to": replacing})
    await alice.sees(CORRECTION, lambda line: line.is_edited and line.id == question)

    reactions = []
    bob.add_event_callback(lambda _, event: reactions.append(event), nio.ReactionEvent)
    await alice.do("react", question, "👍")
    await until(lambda: reactions, bob)
    assert (reactions[0].reacts_to, reactions[0].key[0], bob.protection(reactions[0])) == (question, "👍", PQ)
    annotation = {"rel_type": "m.annotation", "event_id": greeting.id, "key": "🎉"}
    await post(bob, room, {"m.relates_to": annotation}, "m.reaction")
    await alice.sees(GREETING, lambda line: line.reactions == ["🎉"])
    return reply.id


async def talk_in_thread(alice, bob, room, root):
    await alice.do("openThread", root)
    await alice.say(IN_THREAD, "thread")
    thread = relation(await hear(bob, IN_THREAD))
    assert (thread["rel_type"], thread["event_id"]) == ("m.thread", root)
    await post(bob, room, {"msgtype": "m.text", "body": BACK_IN_THREAD, "m.relates_to": thread})
    await alice.sees(BACK_IN_THREAD, panel="thread")
    await alice.screenshot("thread")
    assert_genuine(await alice.lines("thread"))
    await alice.do("closePanel")


async def swap_files(alice, bob, room, folder):
    (folder / "crew-list.txt").write_bytes(CREW_LIST)
    await alice.do("upload", folder / "crew-list.txt")
    assert await fetch_file(bob, await hear(bob, "crew-list.txt")) == CREW_LIST

    await post_file(bob, room, "provisions.txt", PROVISIONS)
    await alice.do("download", (await alice.sees("provisions.txt")).id, folder / "downloaded")
    assert (folder / "downloaded").read_bytes() == PROVISIONS


async def reload(alice, bob, room):
    await alice.do("reload")
    await alice.sees("provisions.txt")
    await alice.say(AFTER_RELOAD)
    await hear(bob, AFTER_RELOAD)
    await bob.say(room, BACK_AFTER_RELOAD)
    await alice.sees(BACK_AFTER_RELOAD)


async def scroll_back(alice, bob, room):
    """Element misses more than one sync holds, so it has to fetch the rest and all that came before."""
    await alice.do("leave")
    for entry in BACKLOG:
        await bob.say(room, entry)
    fetched = len(await alice.requests("GET .*/messages"))
    await alice.do("comeBack")
    await alice.sees("Logbook entry")
    await alice.sees(GREETING + ADDITION, lambda line: line.is_in_view, meanwhile="scrollUp")
    await alice.sees(GREETING + ADDITION, lambda line: line.reactions == ["🎉"])
    await alice.sees(CORRECTION, lambda line: line.is_edited)
    await alice.screenshot("history")
    assert len(await alice.requests("GET .*/messages")) > fetched

    # Element drops the lines that are far below the window, so only the backlog's start is sure to be there.
    lines = await alice.lines()
    entries = [line.text for line in lines if line.text.startswith("Logbook")]
    assert entries and entries == BACKLOG[: len(entries)]
    assert_genuine(lines)


def assert_genuine(lines):
    """No line is unreadable or has a warning, which would teach the user to ignore real ones."""
    assert [line for line in lines if line.shield or line.is_unreadable or line.has_failed] == []


async def test_a_day_in_a_required_room(people, world, tmp_path):
    bob = await people.peer("bob")
    alice, proxy = await people.behind_proxy("alice")
    loot = Loot()

    def take_loot():
        take_secrets(loot, proxy)
        loot.take_classical(bob)
        loot.take_kem(bob)

    take_loot()
    room = await invite_to_new_room(bob, alice, "Sailing", "required")
    await alice.is_told("post-quantum")
    take_loot()
    reply = await talk(alice, bob, room)
    take_loot()
    await alice.screenshot("room")
    await talk_in_thread(alice, bob, room, reply)
    await swap_files(alice, bob, room, tmp_path)
    assert_genuine(await alice.lines())
    assert await alice.do("toasts") == []
    await reload(alice, bob, room)
    await scroll_back(alice, bob, room)
    assert await alice.do("toasts") == []
    await world.sync(bob)
    take_loot()

    assert bob.unreadable == []
    assert {bob.protection(event) for event in bob.heard} == {PQ}
    assert len(bob.texts) == len(set(bob.texts)) == 6

    quantum = Eavesdropper(world.proxy.log, curve=loot.curve | loot.signing | loot.megolm_signing)
    assert (quantum.bodies, quantum.payloads, quantum.psks) == (set(), [], {})
    # With ML-KEM's secrets too it reads Element's message, so it failed above for want of those alone.
    assert GREETING in Eavesdropper(world.proxy.log, loot.curve, loot.kem).bodies

    assert world.proxy.seen("preview_url") == world.classical_olm() == []
    local_secrets = [proxy.password, *(await alice.do("credentials")).values()]
    assert leaks(world, PLAINTEXTS + local_secrets) == {}
