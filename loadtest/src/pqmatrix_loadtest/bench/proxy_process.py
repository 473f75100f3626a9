"""`pqmatrix proxy` in a process of its own, as a user runs it."""

import asyncio
import json
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import nio

from ..homeserver import Account
from .live import ok
from .measure import check

_COMMAND = (sys.executable, "-m", "pqmatrix", "--json")


@dataclass
class Profile:
    home: Path
    # What the running proxy has announced.
    url: str = ""
    user_id: str = ""
    password: str = ""

    @property
    def environment(self) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        return inherited | {"PQMATRIX_HOME": str(self.home), "PQMATRIX_PROFILE": ""}

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        arguments = (*_COMMAND, "proxy", "--port", "0")
        process = await asyncio.create_subprocess_exec(*arguments, stdout=asyncio.subprocess.PIPE, env=self.environment)
        try:
            assert process.stdout
            check(bool(line := await process.stdout.readline()), "the proxy did not start")
            vars(self).update(json.loads(line))
            yield
        finally:
            if process.returncode is None:
                process.terminate()
            await process.wait()

    async def pair(self) -> nio.AsyncClient:
        """A stock nio client with its keys uploaded. The caller closes it."""
        config = nio.AsyncClientConfig(store_sync_tokens=True, max_timeouts=2)
        client = nio.AsyncClient(self.url, self.user_id, store_path=mkdtemp(dir=self.home), config=config)
        ok(await client.login(self.password))
        ok(await client.keys_upload())
        return client


@asynccontextmanager
async def logged_in(url: str, account: Account) -> AsyncIterator[Profile]:
    with TemporaryDirectory(prefix="pqmatrix-bench-") as home:
        profile = Profile(Path(home))
        (profile.home / "config.toml").write_text("keyring = false\n")
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        arguments = (*_COMMAND, "login", "--token", "--server", url)
        process = await asyncio.create_subprocess_exec(*arguments, **pipes, env=profile.environment)  # type: ignore[arg-type]
        _, errors = await process.communicate(account.access_token.encode())
        check(not process.returncode, f"the login failed: {errors.decode()}")
        yield profile
