"""Replies, edits, reactions, deletions and members, as a stock client and the server see them."""

import nio
import pytest

from pqmatrix._cli.exit_codes import Exit
from pqmatrix._session.markdown import to_html
from support.world import ok


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("plain, 1 < 2 & 3\nand more\n\nparagraphs", None),
        ("<b>bold</b> <script>alert(1)</script>", None),
        ("[x](javascript:alert(1)) [y](data:image/png;base64,AA)", None),
        ("[1]: https://example.org", None),
        ("**a** <img src=x>\n~~b~~", "<strong>a</strong> &lt;img src=x&gt;<br />\n<s>b</s>"),
        ("![a](https://example.org/a)", '!<a href="https://example.org/a">a</a>'),
        ("```py\n<x>\n```", '<pre><code class="language-py">&lt;x&gt;\n</code></pre>'),
        (r"\*a\*", "*a*"),
    ],
)
def test_markdown_formats_and_html_stays_text(text, html):
    assert to_html(text) == html


async def test_a_stock_client_gets_each_kind_of_event_in_its_specified_form(world, person):
    alice, sam = await person("alice"), await world.login("sam", stock=True)
    room = (await alice.json("room", "create", "Plans", "--mode", "preferred"))["room_id"]
    [private] = (await alice.json("send", "Plans", "**alone**"))["event_ids"]
    await alice("room", "invite", "Plans", sam.user_id)
    ok(await sam.join(room))
    await sam.catch_up()
    question = await sam.say(room, "Lunch?")

    async def received(*command):
        [event_id] = (await alice.json(*command))["event_ids"]
        await sam.catch_up()
        [event] = [event for event in sam.heard if event.event_id == event_id]
        return event_id, event.source["content"]

    assert (await received("send", "Plans", "**as typed**"))[1] == {"msgtype": "m.text", "body": "**as typed**"}
    first, content = await received("send", "Plans", "--thread", "last", "--notice", "--markdown", "*yes* <i>")
    thread = {"rel_type": "m.thread", "event_id": question}
    assert content == {
        "msgtype": "m.notice",
        "body": "*yes* <i>",
        "format": "org.matrix.custom.html",
        "formatted_body": "<em>yes</em> &lt;i&gt;",
        "m.relates_to": thread | {"is_falling_back": True, "m.in_reply_to": {"event_id": question}},
    }
    _, content = await received("send", "Plans", "--reply-to", question, "Gladly")
    assert content["m.relates_to"] == {"m.in_reply_to": {"event_id": question}}
    assert content["m.mentions"] == {"user_ids": [sam.user_id]}

    edit, content = await received("edit", "Plans", first, "no")
    assert (content["body"], content["m.new_content"]) == ("* no", {"msgtype": "m.notice", "body": "no"})
    assert content["m.relates_to"] == {"rel_type": "m.replace", "event_id": first}
    # An edit's id stands for its original, and a reply to that stays in the thread.
    _, content = await received("send", "Plans", "--reply-to", edit, "or maybe")
    assert content["m.relates_to"] == thread | {"is_falling_back": False, "m.in_reply_to": {"event_id": first}}

    sends = len(world.proxy.seen("/send/"))
    await alice.fails(
        Exit.REFUSED, "was post-quantum, and an edit would now be classical", "edit", "Plans", private, "x"
    )
    await alice.fails(Exit.USAGE, "only your own", "edit", "Plans", question, "x")
    await alice.fails(Exit.USAGE, "no message", "react", "Plans", "$none", "x")
    await alice.fails(Exit.USAGE, "HTML counts too", "send", "Plans", "--markdown", "*a* " * 6000)
    await alice.fails(Exit.REFUSED, "not encrypted", "react", "Plans", "last", ":+1:", "--verified-only")
    await alice.fails(Exit.REFUSED, "not verified", "edit", "Plans", "last", "x", "--verified-only")
    await alice.fails(Exit.REFUSED, "never encrypted", "delete", "Plans", "last", "--reason", "x", "--verified-only")
    assert len(world.proxy.seen("/send/")) == sends

    reacted = await alice("react", "Plans", "last", ":+1:", "--json")
    assert (reacted.json[0]["protection"], "server can read this reaction" in reacted.err) == ("none", True)
    reaction = await world.raw_event(sam, room, reacted.json[0]["event_ids"][0])
    assert (reaction.reacts_to, reaction.key) == (question, "👍")

    assert (await alice.json("delete", "Plans", first, "--reason", "wrong"))["refers_to"] == first
    for event_id in (first, edit):
        assert (await world.raw_event(sam, room, event_id)).source["content"] == {}
    assert f"  id '{question}'\n  | Lunch?" in (await alice("history", "Plans", "--ids")).out


async def test_a_required_room_hides_reactions_and_a_ban_keeps_out(world, person):
    alice, bob = await person("alice"), await world.login("bob")
    room = (await alice.json("room", "create", "Plans", "--invite", bob.user_id))["room_id"]
    ok(await bob.join(room))
    await bob.catch_up()
    await bob.say(room, "Done")
    reacted = await alice.json("react", "Plans", "last", "🎉")
    raw = await world.raw_event(bob, room, reacted["event_ids"][0])
    assert (reacted["protection"], "m.relates_to" in raw.source["content"]) == ("post-quantum", False)

    # A long edit fits, since its fallback is cut short.
    await alice("send", "Plans", "short")
    await alice("edit", "Plans", "last", stdin="x" * 43_000)
    assert len((await alice.json("history", "Plans", "-n", "1"))["new_body"]) == 43_000

    await alice("room", "ban", "Plans", bob.user_id, "--reason", "spam")
    admin, banned = await alice.json("room", "members", "Plans")
    assert (admin["user_id"], admin["role"] in ("admin", "creator")) == (alice.user_id, True)
    assert (banned["user_id"], banned["membership"], banned["role"]) == (bob.user_id, "ban", "member")
    await alice.fails(Exit.FAILED, "Cannot invite", "room", "invite", "Plans", bob.user_id)
    await alice("room", "unban", "Plans", bob.user_id)
    await alice("room", "invite", "Plans", bob.user_id)
    assert (await alice.json("room", "kick", "Plans", bob.user_id))["membership"] == "leave"
    assert isinstance(await bob.join(room), nio.JoinError)
