"""A user whose profile is served by `pqmatrix proxy`, in a process of its own."""

import asyncio
import json
import os
import secrets
import sys

import aiohttp

ACCOUNT_PASSWORD = "correct horse ü"


class ProxyUser:
    def __init__(self, world, user_id, options, program):
        self.user_id, self._world, self._options, self._program = user_id, world, options, program
        self.home = world.folder / f"home-{secrets.token_hex(4)}"
        self.folder = self.home / "profiles" / "default"
        self.url = self.password = self.process = None
        self.environment = {
            name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")
        } | {"PQMATRIX_HOME": str(self.home), "PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring"}

    @classmethod
    async def create(
        cls, world, name, *options, allow_origin=None, suffix=None, start=True, program=("-m", "pqmatrix")
    ):
        """`program` is what Python runs as the proxy. With `suffix=""` the user has exactly this name."""
        name += f"-{secrets.token_hex(4)}" if suffix is None else suffix
        body = {
            "username": name,
            "password": ACCOUNT_PASSWORD,
            "inhibit_login": True,
            "auth": {"type": "m.login.dummy"},
        }
        async with aiohttp.request("POST", f"{world.server.url}/_matrix/client/v3/register", json=body) as response:
            assert response.status == 200, await response.text()
        options += ("--allow-origin", allow_origin) if allow_origin else ()
        user = cls(world, f"@{name}:localhost", options, program)
        user.home.mkdir()
        await user.log_in()
        if start:
            await user.start()
        return user

    @property
    def name(self):
        return self.user_id[1:].partition(":")[0]

    @property
    def access_token(self):
        """The real one."""
        return json.loads((self.folder / "secrets.json").read_text())["access_token"]

    @property
    def errors(self):
        return (self.home / "proxy.log").read_text()

    async def log_in(self):
        [login] = await self.command("login", self.user_id, "--server", self._world.proxy.url, stdin=ACCOUNT_PASSWORD)
        self.device_id = login["device_id"]

    async def spawn(self, *arguments):
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "pqmatrix", "--json", *map(str, arguments)),
            **dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE),
            env=self.environment,
        )

    async def command(self, *arguments, stdin="", code=0):
        """Runs it with --json. Returns its results, or its message if it is expected to fail."""
        process = await self.spawn(*arguments)
        out, err = await process.communicate(stdin.encode())
        assert process.returncode == code, (arguments, out, err)
        return err.decode() if code else [json.loads(line) for line in out.splitlines()]

    async def start(self, **environment):
        """On the same port as before."""
        port = self.url.rpartition(":")[2] if self.url else "0"
        with (self.home / "proxy.log").open("a") as log:
            self.process = await asyncio.create_subprocess_exec(
                *(sys.executable, *self._program, "proxy", "--json", "--verbose", "--port", port, *self._options),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
                env=self.environment | environment,
            )
        line = await self.process.stdout.readline()
        assert line, self.errors
        announced = json.loads(line)
        assert announced["user_id"] == self.user_id
        self.url, self.password = announced["url"], announced["password"]

    async def kill(self):
        if self.process.returncode is None:
            self.process.kill()
        await self.process.wait()

    async def close(self):
        """Stops it as a service manager would."""
        if self.process and self.process.returncode is None:
            self.process.terminate()
            assert await self.process.wait() == 0, self.errors
            assert "met a fault" not in self.errors, self.errors
