"""Runs the command in this process, with its own folders and no real keyring."""

import asyncio
import io
import json
import os
import secrets
import signal
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import aiohttp
import keyring
import pytest
from keyring.backends import null

from pqmatrix._cli import connection, discovery, main, server_checks
from pqmatrix._cli.commands import login
from pqmatrix._session import limits


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return [json.loads(line) for line in self.out.splitlines()]


class Person:
    """One profile. Commands run in a thread, since the test's loop serves the proxy."""

    password = "correct horse ü"

    def __init__(self, home, profile, user_id=None):
        self.profile, self.user_id, self.folder = profile, user_id, home / "profiles" / profile

    def _main(self, arguments, stdin):
        out, err, stream = io.StringIO(), io.StringIO(), io.TextIOWrapper(io.BytesIO(stdin.encode()))
        with redirect_stdout(out), redirect_stderr(err), patch("sys.stdin", stream):
            code = main(["--profile", self.profile, *map(str, arguments)])
        return Result(code, out.getvalue(), err.getvalue())

    async def __call__(self, *arguments, stdin="", code=0):
        result = await asyncio.to_thread(self._main, arguments, stdin)
        assert result.code == code, result
        return result

    async def fails(self, code, cause, *arguments, stdin=""):
        _, out, err = await self(*arguments, stdin=stdin, code=code)
        assert (out, err.count("\n"), cause in err) == ("", 1, True), err

    async def json(self, *arguments, stdin=""):
        [value] = (await self(*arguments, "--json", stdin=stdin)).json
        return value

    async def hears(self, *arguments):
        return (await self("listen", "--once", "--json", *arguments)).json

    async def start(self, *arguments):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        return await asyncio.create_subprocess_exec(
            sys.executable,
            "-m",
            "pqmatrix",
            "-p",
            self.profile,
            *arguments,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            **pipes,
        )


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PQMATRIX_") and "SYNAPSE" not in name]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PQMATRIX_HOME", str(folder := tmp_path / "home"))
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.null.Keyring")
    keyring.set_keyring(null.Keyring())
    # People should not wait this long, but a busy test machine may.
    monkeypatch.setattr(connection, "_GREETING_SECONDS", 120)
    monkeypatch.setattr(limits, "FILE_PATIENCE_SECONDS", 120)
    for module in (discovery, server_checks, login):
        monkeypatch.setattr(module, "TIMEOUT", aiohttp.ClientTimeout(total=120))
    folder.mkdir()
    return folder


@pytest.fixture
def nobody(home):
    return Person(home, "default")


@pytest.fixture
def person(world, home, monkeypatch):
    """Makes a profile, for a new user or for the user of another."""

    async def make(profile, *, like=None, log_in=True, quick=True):
        user_id = like.user_id if like else f"@{profile}-{secrets.token_hex(4)}:localhost"
        if not like:
            body = {"username": user_id[1:].split(":")[0], "password": Person.password, "inhibit_login": True}
            url, auth = f"{world.server.url}/_matrix/client/v3/register", {"auth": {"type": "m.login.dummy"}}
            async with aiohttp.request("POST", url, json=body | auth) as response:
                assert response.status == 200
        made = Person(home, profile, user_id)
        if log_in:
            # nio's default pickle key is not stretched, which keeps each command quick.
            with patch("secrets.token_urlsafe", (lambda _: "DEFAULT_KEY") if quick else secrets.token_urlsafe):
                made.login = await made.json("login", user_id, "--server", world.proxy.url, stdin=Person.password)
        return made

    return make


@pytest.fixture
async def pair(person):
    """Alice and Bob, in her `required` room "Plans"."""
    alice, bob = await person("alice"), await person("bob")
    room_id = (await alice.json("room", "create", "Plans", "--invite", bob.user_id))["room_id"]
    await bob("room", "join", "plans")
    return alice, bob, room_id


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent == Path(__file__).parent:
            item.add_marker(pytest.mark.filterwarnings("ignore:pickle_key"))
