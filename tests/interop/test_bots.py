"""Programs from PyPI, unmodified, after `pqmatrix.install()`."""

import asyncio
import ctypes.util
import os
import subprocess
import sys

import nio

from support.services import require
from support.world import PQ, encryption, ok, until

BOT = """
import pqmatrix; pqmatrix.install()
import sys, simplematrixbotlib as botlib
config = botlib.Config()
config.encryption_enabled = config.ignore_unverified_devices = True
bot = botlib.Bot(botlib.Creds(sys.argv[1], sys.argv[2], "password"), config)

@bot.listener.on_message_event
async def echo(room, message):
    if message.sender != bot.async_client.user_id:
        await bot.api.send_text_message(room.room_id, f"{bot.async_client.protection(message).value}: {message.body}")

bot.run()
"""
COMMANDER = "import pqmatrix; pqmatrix.install(); import sys, matrix_commander; sys.exit(matrix_commander.main())"


async def register(world, name):
    client = nio.AsyncClient(world.server.url)
    user_id = ok(await client.register(name, "password")).user_id
    await client.close()
    return user_id


async def test_simplematrixbotlib_and_matrix_commander_talk_post_quantum(world):
    require(ctypes.util.find_library("magic"), "libmagic, which matrix-commander needs,")
    bot_id, commander_id = await register(world, "botlib"), await register(world, "commander")
    witness = await world.login("witness")
    # matrix-commander wants a server name in a room id, which version 12 has dropped.
    room = ok(
        await witness.room_create(room_version="11", invite=[commander_id], initial_state=[encryption("required")])
    ).room_id

    async def start(name, script, *arguments):
        (folder := world.folder / name).mkdir(exist_ok=True)
        environment = {**os.environ, "HOME": str(folder)}
        return await asyncio.create_subprocess_exec(
            sys.executable, "-c", script, *arguments, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=-1
        )

    async def commander(*arguments):
        process = await start("commander", COMMANDER, *arguments)
        output, _ = await process.communicate()
        assert process.returncode == 0
        return output.decode()

    login = {"login": "password", "homeserver": world.proxy.url, "user-login": commander_id, "password": "password"}
    await commander(*(f"--{name}={value}" for name, value in login.items()), "--device=test", f"--room-default={room}")
    await commander("--room-join", room)
    bot = await start("bot", BOT, world.proxy.url, bot_id)
    try:
        # The bot sets its callbacks only after its first sync.
        syncs = len(world.proxy.seen("/sync"))
        await until(lambda: len(world.proxy.seen("/sync")) > syncs)
        ok(await witness.room_invite(room, bot_id))
        await until(lambda: len(world.proxy.seen("/join/")) == 2)
        await commander("-m", "hello")
        await until(lambda: len(witness.texts) == 2, witness)
    finally:
        bot.kill()
        await bot.wait()
    assert witness.labels == {"hello": PQ, "post-quantum: hello": PQ}
    assert "post-quantum: hello" in await commander("--listen", "once")
    assert world.classical_olm() == []


def python(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)


def test_install_reaches_earlier_imports_and_subclasses():
    done = python("""
from nio import AsyncClient as Early
class Bot(Early):
    def __init__(self):
        super().__init__("url", "user")
import nio, pqmatrix
pqmatrix.install(pqmatrix.Settings(min_mode="required"))
pqmatrix.install()
class Later(nio.AsyncClient):
    def __init__(self):
        nio.AsyncClient.__init__(self, "url", "user")
for client in (Early("url", "user"), nio.AsyncClient("url", user="user"), Bot(), Later()):
    print(isinstance(client, pqmatrix.AsyncClient), client.user, client._settings.min_mode)
""")
    assert done.stdout.splitlines() == ["True user required"] * 4, done.stderr


def test_another_nio_version_is_refused_clearly():
    done = python("import importlib.metadata as m; m.version = lambda _: '0.27.0'; from pqmatrix import AsyncClient")
    assert "pqmatrix works with matrix-nio 0.26.0, but 0.27.0 is installed" in done.stderr
