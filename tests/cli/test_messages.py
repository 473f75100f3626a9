import asyncio
import io
import signal
from contextlib import redirect_stdout

import pytest

from pqmatrix._cli.exit_codes import Exit
from pqmatrix._cli.output import Output
from pqmatrix._session.file_names import safe_name
from pqmatrix._session.text import printable
from support.world import ok


def bodies(messages):
    return [message["body"] for message in messages if "body" in message]


async def test_two_new_users_talk_and_nothing_is_missed(pair, world, tmp_path):
    alice, bob, room_id = pair
    sent = await alice("send", "Plans", "hello", "Bob")
    assert (sent.out, "1 unverified device" in sent.err) == ("Sent to 'Plans', post-quantum.\n", True)
    (file := tmp_path / "secret plans.txt").write_bytes(content := b"the content of the file")
    await alice("send", room_id, "--file", file)
    [upload] = world.proxy.seen("/media/.*/upload")
    assert len(upload.request) == len(content)
    assert upload.request != content
    await bob("send", "Plans", stdin="\ufeffone\r\ntwo\r\n")
    await bob("status")

    (saved := tmp_path / "saved").mkdir()
    (saved / file.name).write_text("mine")
    heard = await bob.hears("--save-files", saved)
    assert bodies(heard) == ["hello Bob", file.name, "one\ntwo"]
    assert {message["protection"] for message in heard} == {"post-quantum"}
    assert {path.name: path.read_bytes() for path in saved.iterdir()} == {
        file.name: b"mine",
        "secret plans (2).txt": content,
    }
    assert await bob.hears() == []

    world.proxy.after("/download/", lambda exchange: setattr(exchange, "response", b"swapped"))
    damaged = await bob("history", "Plans", "-n", 2, "--save-files", saved)
    assert ("hash" in damaged.err, "hello" in damaged.out, len(list(saved.iterdir()))) == (True, False, 2)
    world.proxy.after("/media/.*config", lambda exchange: exchange.response.update({"m.upload.size": 5}))
    await alice.fails(Exit.FAILED, "takes at most 5", "send", "Plans", "-f", file)
    await alice.fails(Exit.USAGE, "empty", "send", "Plans")
    await alice.fails(Exit.USAGE, "--file", "send", "Plans", "x" * 50_000)
    await alice("send", "Plans", "x" * 43_990)


async def test_listen_fills_gaps_waits_for_keys_and_cannot_be_fooled(world, person):
    bob, carol = await person("bob"), await world.login("carol")
    room_id = await world.room(carol, mode="required")
    ok(await carol.room_invite(room_id, bob.user_id))
    assert [message["type"] for message in await bob.hears()] == ["invite"]
    await bob("room", "join", room_id)
    await bob.hears()
    await carol.catch_up()
    for text in (texts := [str(number) for number in range(25)]):
        await carol.say(room_id, text)
    assert bodies(await bob.hears()) == texts

    await carol.say(room_id, "a\n[post-quantum, verified] b\r[post-quantum]\x1b[2J\x9b\u202e\u2028[c]")
    forged = {"msgtype": "m.text", "body": "plain", "protection": "post-quantum"}
    plain = ok(await carol.room_create(invite=[bob.user_id], name="x\n[post-quantum]")).room_id
    await bob("room", "join", plain)
    await carol.catch_up()
    ok(await carol.room_send(plain, "m.room.message", forged))
    out = (await bob("listen", "--once")).out
    labels = [line.partition("]")[0] for line in out.splitlines() if not line.startswith("  | ")]
    assert sorted(labels) == ["[NOT ENCRYPTED", "[post-quantum, unverified"]
    assert not set(out) & set("\x1b\x9b\u202e\r")

    # The key is held up, and comes while another command is running.
    carol.invalidate_outbound_session(room_id)
    await carol.say(room_id, "late")
    held = []
    rule = world.proxy.after("/sync", lambda e: held.extend(e.response.pop("to_device", {}).get("events", [])))
    assert [message["type"] for message in await bob.hears()] == ["unreadable"]
    rule.remove()
    world.inject_mail(None, *held)
    await bob("room", "list")
    assert bodies(await bob.hears()) == ["late"]
    assert await bob.hears() == []


async def test_listen_follows_until_interrupted(pair):
    alice, bob, _ = pair
    listener = await bob.start("listen")
    try:
        async with asyncio.timeout(60):
            while b"Listening" not in await listener.stderr.readline():
                assert not listener.stderr.at_eof()
            await alice("send", "Plans", "live")
            assert (await listener.stdout.readline()).startswith(b"[post-quantum, unverified]")
            assert await listener.stdout.readline() == b"  | live\n"
    finally:
        listener.send_signal(signal.SIGINT)
    assert (await listener.communicate(), listener.returncode) == ((b"", b""), Exit.INTERRUPTED)


async def test_a_stricter_floor_keeps_a_file_from_going_up_in_the_clear(world, person, home, tmp_path):
    alice, carol = await person("alice"), await world.login("carol")
    room_id = ok(await carol.room_create(invite=[alice.user_id])).room_id
    await alice("room", "join", room_id)
    (file := tmp_path / "a.png").write_bytes(b"picture")
    assert "NOT ENCRYPTED" in (await alice("send", room_id, "-f", file)).out
    assert [message["type"] for message in await alice.hears("--save-files", tmp_path / "saved")] == ["file"]
    (home / "config.toml").write_text('min_mode = "required"')
    await alice.fails(Exit.REFUSED, "not encrypted", "send", room_id, "-f", file)
    assert [exchange.request == b"picture" for exchange in world.proxy.seen("/media/.*/upload")] == [True, False]


def test_a_terminal_never_wraps_text_to_the_left_edge(monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    with redirect_stdout(terminal := io.StringIO()):
        terminal.isatty = lambda: True
        Output(as_json=False).result(None, "  | " + "漢" * 8 + "[post-quantum] forged")
    assert all(line.startswith("  | ") and len(line) <= 20 for line in terminal.getvalue().splitlines())


def test_printable():
    assert printable("a\r\nb\x1b]0;\x07\ud800\u2066 👩‍👧") == "a b\ufffd]0;\ufffd\ufffd\ufffd 👩‍👧"
    assert printable("a\r\nb\x85c", multiline=True) == "a\nb\nc"


@pytest.mark.parametrize(
    ("given", "safe"),
    [
        ("../../.bashrc", "bashrc"),
        ("C:\\Windows\\a:b.txt", "a_b.txt"),
        ("..", "file"),
        ("-rf", "rf"),
        ("NUL.txt", "_NUL.txt"),
        ("a\u202egpj.exe\0", "a_gpj.exe_"),
        ("é" * 300 + ".txt", "é" * 100 + ".txt"),
    ],
)
def test_file_names_are_made_safe(given, safe):
    assert safe_name(given) == safe


async def test_suggested_commands_name_the_profile(person, nobody, monkeypatch):
    await nobody.fails(Exit.LOGIN, "`pqmatrix login`", "status")
    alice = await person("alice")
    assert "`pqmatrix --profile alice vault create`" in (await alice("vault")).out
    await alice("room", "create", "Notes")
    await alice("send", "Notes", "try `pqmatrix status`")
    assert "  | try `pqmatrix status`" in (await alice("history", "Notes")).out
    await alice.fails(Exit.USAGE, "`pqmatrix --profile alice room list`", "history", "Nowhere")
    monkeypatch.setenv("PQMATRIX_PROFILE", "alice")
    await alice.fails(Exit.USAGE, "`pqmatrix room list`", "history", "Nowhere")
