"""Who may run beside whom, and who can reach the owner."""

import asyncio
import json
import pickle
import signal
import stat
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client
from pathlib import Path

import pytest

from pqmatrix._cli.exit_codes import Exit
from pqmatrix._sharing import terms


class Touch:
    """Makes a file if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


async def test_a_connection_without_the_key_gets_nothing_and_holds_up_nobody(person, listen, owner, tmp_path):
    alice = await person("alice")
    await listen(alice)
    await owner(alice)
    address = Path(json.loads((alice.folder / "owner.json").read_text())["address"])
    private = [address.parent, alice.folder, alice.folder.with_suffix(".lock"), *alice.folder.rglob("*")]
    assert [path for path in private if stat.S_IMODE(path.stat().st_mode) & 0o077] == []

    with pytest.raises(AuthenticationError):
        Client(str(address), authkey=b"a guess")
    with Client(str(address)) as silent, Client(str(address)) as rude:
        rude.recv_bytes()
        rude.send_bytes(pickle.dumps(Touch(tmp_path / "x"))[:256])
        assert rude.recv_bytes() == b"#FAILURE#"
        with pytest.raises((EOFError, OSError)):
            rude.recv_bytes()
        await alice("status")
        assert silent.recv_bytes().startswith(b"#CHALLENGE#") and not silent.poll()
    assert not (tmp_path / "x").exists()


async def test_what_cannot_run_beside_listen_says_why(person, listen, home, short_waits, monkeypatch):
    alice = await person("alice")
    await listen(alice)
    await alice.fails(Exit.STORE, "listen` is running", "listen", "--once")
    await alice.fails(Exit.STORE, "cannot run beside this one", "logout", "--force")
    await alice.fails(Exit.STORE, "cannot run beside this one", "login")
    (home / "config.toml").write_text('min_mode = "required"')
    await alice.fails(Exit.STORE, "other settings (min_mode)", "status")
    (home / "config.toml").write_text("ratchet_days = 7.0")
    await alice("status")
    monkeypatch.setattr(terms, "version", lambda _: "99.0")
    await alice.fails(Exit.STORE, "and this is 99.0", "status")


async def test_a_command_with_other_settings_waits_its_turn(person, listen, home):
    alice = await person("alice")
    listener = await listen(alice)
    (home / "config.toml").write_text('min_mode = "required"')
    status = asyncio.create_task(alice("status"))
    await asyncio.sleep(1)
    assert not status.done()
    await listener.ends(Exit.INTERRUPTED, by=signal.SIGINT)
    await status


async def test_nobody_becomes_the_owner_of_a_guest_that_it_could_not_serve(person, owner, listen, home, short_waits):
    alice = await person("alice")
    first, listener = await owner(alice), await listen(alice)
    listener.process.send_signal(signal.SIGSTOP)
    await first.ends(-signal.SIGKILL, by=signal.SIGKILL)
    (home / "config.toml").write_text('min_mode = "required"')
    await alice.fails(Exit.STORE, "in use", "status")
    await listener.ends(-signal.SIGKILL, by=signal.SIGKILL)
    await alice("status")
