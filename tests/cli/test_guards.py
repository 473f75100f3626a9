import io

import nio
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from pqmatrix._cli.exit_codes import Exit
from pqmatrix._cli.output import QUOTE, Output, note
from support.world import ok


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("padding", [" ", "\u200d ", "\u2764\ufe0f", "\u754c"])
def test_no_padding_takes_a_label_to_the_left_edge(monkeypatch, padding):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("sys.stdout", terminal := Terminal())
    monkeypatch.setattr("sys.stderr", terminal)
    for count in range(30, 90):
        Output(as_json=False).result(None, QUOTE + padding * count + "[post-quantum, verified]")
        note(padding * count + "[post-quantum, verified]")
    for row in terminal.getvalue().splitlines():
        assert row.startswith((QUOTE, "pqmatrix: ")) and len(row) + row.count("\u754c") <= 80


async def test_a_password_does_not_follow_a_redirect(nobody):
    leaked = []

    async def handle(request):
        if request.path == "/elsewhere":
            leaked.append(await request.read())
        elif request.method == "POST":
            raise web.HTTPTemporaryRedirect("/elsewhere")
        return web.json_response({"versions": ["v1.11"]})

    application = web.Application()
    application.router.add_route("*", "/{path:.*}", handle)
    async with TestServer(application) as server:
        await nobody.fails(Exit.UNREACHABLE, "redirects", "login", "alice", "--server", server.make_url(""), stdin="pw")
    assert leaked == []


async def test_verified_only_sends_nothing_to_an_unencrypted_room(world, person):
    alice, carol = await person("alice"), await world.login("carol")
    room_id = ok(await carol.room_create(preset=nio.RoomPreset.public_chat)).room_id
    await alice("room", "join", room_id)
    await alice.fails(Exit.REFUSED, "not encrypted", "send", room_id, "psst", "--verified-only")
    assert not world.proxy.seen("/send/")
