import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path

import nio
import pytest

from support.world import PQ, encryption, ok, until

ROOT = Path(__file__).parents[2]
LOADTEST = Path(sys.executable).with_name("pqmatrix-loadtest")


def loadtest(*arguments, **environment):
    command = [LOADTEST, *arguments]
    done = subprocess.run(command, env={**os.environ, **environment}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("command", ["server", "demo", "run", "report", "workload", "locustfile", "bench"])
def test_help_needs_no_slow_import(command):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", LOADTEST, command, "--help"], capture_output=True, text=True, check=True
    )
    assert done.stdout.startswith(f"usage: pqmatrix-loadtest {command}")
    imported = set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))
    assert "argparse" in imported
    assert not imported & {"locust", "matplotlib", "nio", "pqmatrix", "rich", "synapse"}


def test_the_demo_tells_its_story_and_cleans_up(tmp_path):
    output = loadtest("demo", TMPDIR=str(tmp_path))
    assert output.count("reads [post-quantum]") == 8
    classical, ours = re.search(r"one more room key +([\d,]+) +([\d,]+)", output).groups()
    assert int(ours.replace(",", "")) <= 0.55 * int(classical.replace(",", ""))
    assert list(tmp_path.iterdir()) == []


async def test_the_example_bot_answers(world):
    registrar = nio.AsyncClient(world.server.url)
    bot_id = ok(await registrar.register("echo-bot", "password")).user_id
    await registrar.close()
    alice = await world.login("alice")
    command = [sys.executable, ROOT / "examples/echo_bot.py", world.server.url, bot_id]
    bot = await asyncio.create_subprocess_exec(
        *command, cwd=world.folder, env={**os.environ, "MATRIX_PASSWORD": "password"}
    )
    try:
        room = ok(await alice.room_create(invite=[bot_id], initial_state=[encryption("required")])).room_id
        await until(lambda: list(alice.device_store.active_user_devices(bot_id)), alice)
        # Its device is listed a moment before its prekeys are.
        await until(lambda: world.server.sql("SELECT 1 FROM pqmatrix_devices WHERE user_id = ?", bot_id))
        await alice.say(room, "hello")
        await until(lambda: alice.texts, alice)
        assert alice.labels["[post-quantum] hello"] is PQ
    finally:
        bot.kill()
        await bot.wait()
