import asyncio
import json
import stat
import sys
from unittest.mock import patch

import aiohttp
import keyring
import pytest
from keyring.backend import KeyringBackend
from keyring.errors import KeyringLocked

from pqmatrix._cli.exit_codes import Exit
from pqmatrix._cli.profiles import Profile
from pqmatrix._sharing import limits as sharing_limits
from pqmatrix_loadtest.processes import free_port


def edit(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def token_of(person):
    return json.loads((person.folder / "secrets.json").read_text())["access_token"]


async def test_each_everyday_failure_is_one_prompt_line(world, person, tmp_path):
    alice = await person("alice", log_in=False)
    login = ("login", alice.user_id, "--server", world.proxy.url)
    await alice.fails(Exit.LOGIN, "not logged in", "status")
    await alice.fails(Exit.LOGIN, "Wrong user or password", *login, stdin="wrong\n")
    await alice.fails(Exit.USAGE, "No password", *login)
    (file := tmp_path / "password").write_bytes(f"\ufeff{alice.password}\r\n".encode())
    assert "cross-sign" in (await alice(*login, "--secret-file", file)).err
    assert all(not stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [alice.folder, *alice.folder.rglob("*")])
    await alice.fails(Exit.USAGE, "is logged in as", *login)
    await alice.fails(Exit.USAGE, "--profile", "login", "@other:localhost")
    with Profile("alice").locked(), patch.multiple(sharing_limits, SILENCE_SECONDS=0.1, TURN_SECONDS=0.1):
        await alice.fails(Exit.STORE, "does not share it", "status")
        await alice.fails(Exit.STORE, "cannot run beside this one", "logout", "--force")

    rule = world.proxy.before("", lambda exchange: exchange.fail(502))
    await alice.fails(Exit.UNREACHABLE, "is down", "status")
    rule.remove()
    closed = f"http://127.0.0.1:{free_port()}"
    edit(alice.folder / "account.json", homeserver=closed)
    await alice.fails(Exit.UNREACHABLE, f"Cannot reach {closed}", "send", "Plans", "hello")
    await alice.fails(Exit.UNREACHABLE, f"Cannot reach {closed}", "login")

    edit(alice.folder / "account.json", homeserver=world.proxy.url)
    edit(alice.folder / "secrets.json", pickle_key="wrong")
    await alice.fails(Exit.STORE, "pickle key does not open", "status")
    await alice.fails(Exit.STORE, "--force", "logout")
    assert (await alice.json("logout", "--force"))["token_revoked"]
    assert not alice.folder.exists()


@pytest.mark.parametrize(("is_soft", "mode"), [(True, "required"), (False, "required"), (False, "authenticated")])
async def test_logging_in_again_keeps_the_history(world, person, monkeypatch, is_soft, mode):
    alice = await person("alice")
    await alice("room", "create", "Notes", "--mode", mode)
    await alice("send", "Notes", "before")
    token = token_of(alice)
    if is_soft:
        world.proxy.before("", lambda e: e.token == token and e.fail(401, "M_UNKNOWN_TOKEN", soft_logout=True))
    else:
        url = f"{world.server.url}/_matrix/client/v3/logout"
        async with aiohttp.request("POST", url, headers={"Authorization": f"Bearer {token}"}) as response:
            assert response.status == 200
    await alice.fails(Exit.LOGIN, "expired", "listen")
    monkeypatch.setenv("PQMATRIX_PASSWORD", alice.password)
    assert ((await alice.json("login"))["device_id"] == alice.login["device_id"]) == is_soft
    label = "post-quantum" if is_soft else "classical"
    assert [(message["body"], message["protection"]) for message in await alice.hears()] == [("before", label)]
    assert len(list(alice.folder.glob("store-*"))) == 1


async def test_a_token_serves_only_for_a_device_without_keys(world, nobody):
    login = ("login", "--token", "--server", world.proxy.url)
    await nobody.fails(Exit.LOGIN, "token is wrong", *login, stdin="syt_wrong")
    await nobody.fails(Exit.REFUSED, "Another client", *login, stdin=(await world.login("bob")).access_token)
    account = world.provision("alice")
    assert (await nobody.json(*login, stdin=account.access_token + "\n"))["device_id"] == account.device_id
    assert [row["user_id"] for row in await nobody.json("profiles")] == [account.user_id]


class MemoryKeyring(KeyringBackend):
    priority = 1
    is_locked = False

    def __init__(self):
        self.entries = {}

    def get_password(self, service, name):
        if self.is_locked:
            raise KeyringLocked("locked")
        return self.entries.get(name)

    def set_password(self, service, name, password):
        self.entries[name] = password

    def delete_password(self, service, name):
        del self.entries[name]


async def test_secrets_go_into_the_keyring_and_leave_it_at_logout(person, home):
    keyring.set_keyring(backend := MemoryKeyring())
    alice = await person("alice")
    [token] = (json.loads(entry)["access_token"].encode() for entry in backend.entries.values())
    assert not any(token in path.read_bytes() for path in home.rglob("*") if path.is_file())
    backend.is_locked = True
    await alice.fails(Exit.STORE, "is it unlocked", "status")
    backend.is_locked = False
    await alice("logout")
    assert not backend.entries
    (home / "config.toml").write_text("keyring = false")
    assert token_of(await person("bob"))
    assert not backend.entries


async def test_a_prompt_leaves_later_lines_to_the_next_command(person, world):
    alice = await person("alice", log_in=False)
    script = '"$0" -m pqmatrix login "$1" --server "$2" --json && cat'
    pipes = dict.fromkeys(("stdin", "stdout"), asyncio.subprocess.PIPE)
    shell = await asyncio.create_subprocess_exec(
        "sh", "-c", script, sys.executable, alice.user_id, world.proxy.url, **pipes
    )
    out, _ = await shell.communicate(f"{alice.password}\nthe next line\n".encode())
    assert out.endswith(b"}\nthe next line\n")
