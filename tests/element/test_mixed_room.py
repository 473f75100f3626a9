"""Two Elements behind their proxies, and then a plain Element that makes their `preferred` room classical."""

import json

import pytest

from element.harvest import leaks
from pqmatrix._proxy.marks import CLASSICAL

pytestmark = pytest.mark.element

ROOM = "Book club"


def is_marked(line):
    return line.text.startswith(CLASSICAL.strip())


async def say_after_refusal(window, text):
    await window.do("send", text)
    await window.sees(text, lambda line: line.has_failed)
    await window.screenshot("refused")
    assert (await window.requests("PUT .*/send/"))[-1] == 403
    await window.do("retry")
    return await window.sees(text)


async def test_post_quantum_until_a_plain_element_joins(people, world):
    alice, _ = await people.behind_proxy("alice")
    carol, _ = await people.behind_proxy("carol")
    await alice.do("createRoom", ROOM)
    await alice.do("invite", carol.user_id)
    await carol.do("acceptInvitation", ROOM)
    await alice.sees("joined the room", lambda line: line.sender == carol.user_id)
    private = {alice: "Which book is next?", carol: "Middlemarch, I hope."}
    for speaker, text in private.items():
        await speaker.is_told("post-quantum")
        await speaker.say(text)
    for reader in private:
        for text in private.values():
            line = await reader.sees(text)
            assert (line.text, line.shield) == (text, "")
    assert world.classical_olm() == []

    sam = await people.plain("sam")
    before = {window: await window.lines() for window in private}
    await alice.do("invite", sam.user_id)
    await sam.do("acceptInvitation", ROOM)
    public = {alice: "Welcome, Sam.", carol: "Have you read it?", sam: "Twice, and I would again."}
    for window in private:
        await window.is_told("classical", but=before[window])
        await window.sees("joined the room", lambda line: line.sender == sam.user_id)
        await say_after_refusal(window, public[window])
    await sam.say(public[sam])
    for text in public.values():
        assert (await sam.sees(text)).text == text
        for reader in private:
            assert (await reader.sees(text, is_marked)).shield == ""
    for reader in private:
        for text in private.values():
            assert (await reader.sees(text)).text == text
    await alice.screenshot("marks")

    # Element builds each of these from the marked text that it holds.
    own, others = await alice.sees(public[alice]), await alice.sees(public[sam])
    await alice.do("reply", others.id, "Then you lead.")
    await sam.sees("Then you lead.", lambda line: line.quote == public[sam])
    await alice.do("appendByEdit", own.id, " Take a seat.")
    assert (await sam.sees("Take a seat.")).text == f"{public[alice]} Take a seat."
    for forwarded, text in ((others, public[sam]), (own, "Take a seat.")):
        await alice.do("forward", forwarded.id, ROOM)
        await sam.sees(text, lambda line, original=forwarded.id: line.id != original)
    assert "classical" not in json.dumps(await sam.do("contents")).lower()
    assert leaks(world, [*private.values(), *public.values()]) == {}

    # Each has the mark once, and no second copy of the quotation. A reload takes no mark away.
    await alice.do("reload")
    for reader in private:
        edited = await reader.sees("Take a seat.", lambda line: line.id == own.id and is_marked(line))
        assert edited.text == f"{CLASSICAL}{public[alice]} Take a seat."
        assert (await reader.sees("Then you lead.", is_marked)).text == f"{CLASSICAL}Then you lead."
