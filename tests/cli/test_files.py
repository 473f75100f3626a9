"""Files through the command: retried uploads, slow downloads, and memory."""

import asyncio
import filecmp
import json
import os
import signal
import sys

import pytest

from cli.capped import CAP
from cli.stubs import streaming, stubbing_world
from pqmatrix._cli.exit_codes import Exit
from pqmatrix._session import limits
from pqmatrix_loadtest.homeserver import Homeserver

# Runs the command under the cap, and ends its standard error with the peak of its resident memory in kB.
MEASURED = f"""
import re, resource, sys
resource.setrlimit(resource.RLIMIT_AS, ({CAP}, {CAP}))
from pqmatrix._cli import main
code = main()
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr)
sys.exit(code)
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")


@pytest.fixture
async def world(server, tmp_path):
    async with stubbing_world(server, tmp_path) as world:
        yield world


async def test_a_retried_upload_is_still_right(pair, world, tmp_path, monkeypatch):
    alice, bob, _ = pair
    (file := tmp_path / "a.bin").write_bytes(os.urandom(1_500_000))
    (empty := tmp_path / "empty").touch()

    async def break_off(request):
        del world.proxy.stubs["/media/.*/upload"]
        await request.content.readexactly(500_000)
        request.transport.abort()
        raise asyncio.CancelledError

    world.proxy.stubs["/media/.*/upload"] = break_off
    limit = world.proxy.before("/media/.*/upload", lambda e: e.fail(429, "M_LIMIT_EXCEEDED", retry_after_ms=1), times=1)
    await alice("send", "Plans", "-f", file, "-f", empty)
    assert (limit.hits, world.proxy.stubs) == (1, {})
    await bob.hears("--save-files", saved := tmp_path / "saved")
    assert filecmp.cmpfiles(tmp_path, saved, ["a.bin", "empty"], shallow=False)[0] == ["a.bin", "empty"]

    world.proxy.before("/media/.*config", lambda _: os.truncate(file, 700_000), times=1)
    world.proxy.stubs["/media/.*/upload"] = lambda _: asyncio.Event().wait()
    await alice.fails(Exit.FAILED, "shrank", "send", "Plans", "-f", file)
    monkeypatch.setattr(limits, "UPLOAD_STALL_SECONDS", 0.2)
    await alice.fails(Exit.UNREACHABLE, "did not answer in time", "send", "Plans", "-f", file)


async def test_a_slow_download_delays_only_itself_also_after_a_restart(pair, world, tmp_path, monkeypatch):
    alice, bob, _ = pair
    (file := tmp_path / "slow.txt").write_text("worth the wait")
    (held := tmp_path / "held.txt").touch()
    await alice("send", "Plans", "-f", file, "-f", held)
    await alice("send", "Plans", "first")
    slow_id, held_id = world.proxy.media_ids
    release = world.proxy.hold(held_id)
    world.proxy.stubs[slow_id] = streaming(b"x", pause=0.05)
    options = ("--json", "--save-files", saved := tmp_path / "saved")

    listener = await bob.start("listen", *options)
    try:
        async with asyncio.timeout(60):
            assert json.loads(await listener.stdout.readline())["body"] == "first"
            assert b"Still fetching slow.txt" in await listener.stderr.readuntil(b"Ctrl-C stops\n")
            release.set()
            assert json.loads(await listener.stdout.readline())["saved_to"] == str(saved / held.name)
    finally:
        listener.send_signal(signal.SIGINT)
    assert (await listener.communicate(), listener.returncode) == ((b"", b""), Exit.INTERRUPTED)
    assert os.listdir(saved) == [held.name]

    # While its message cannot be fetched again, the file stays owed.
    await alice("send", "Plans", "second")
    world.proxy.before("/event/", lambda exchange: exchange.fail(502), times=1)
    heard = await bob("listen", "--once", *options)
    assert ([message["body"] for message in heard.json], "waits for the next" in heard.err) == (["second"], True)

    await alice("send", "Plans", "third")
    world.proxy.stubs.clear()
    heard = await bob.hears(*options)
    assert [(m["body"], m.get("saved_to")) for m in heard] == [("third", None), ("slow.txt", str(saved / "slow.txt"))]
    assert (saved / "slow.txt").read_text() == "worth the wait"

    # One that is given up is printed as not saved, and is then owed no longer.
    await alice("send", "Plans", "-f", file)
    world.proxy.stubs["/download/"] = streaming(b"x", pause=0.05)
    monkeypatch.setattr(limits, "FILE_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(limits, "PACE_SECONDS", 0.2)
    heard = await bob("listen", "--once", *options)
    assert ([m["saved_to"] for m in heard.json], "Cannot download slow.txt" in heard.err) == ([None], True)
    assert await bob.hears(*options) == []


async def measured(*arguments, stdin=b""):
    """The command's output, its notes, and its peak memory in MB."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", MEASURED, *arguments, **pipes)
    out, err = await process.communicate(stdin)
    assert process.returncode == Exit.OK, err
    *notes, peak = err.decode().splitlines()
    return out.decode(), notes, int(peak) * 1024 / 1e6


class RoomyHomeserver(Homeserver):
    def config(self):
        return super().config() | {"max_upload_size": "1024M"}


@on_linux
@pytest.mark.large
async def test_a_large_file_streams_both_ways(tmp_path):
    with (file := tmp_path / "large.bin").open("wb") as sparse:
        sparse.seek(500_000_000 - 1000)
        sparse.write(os.urandom(1000))
    with RoomyHomeserver() as server:
        [(_, _, token)] = server.provision(["alice"])
        await measured("login", "--token", "--server", server.url, stdin=token.encode())
        await measured("room", "create", "Plans")
        *_, to_send = await measured("send", "Plans", "-f", file)
        *_, to_save = await measured("listen", "--once", "--save-files", tmp_path / "saved")
    print(f"Peak memory: {to_send:.0f} MB to send, {to_save:.0f} MB to save")
    assert filecmp.cmp(file, tmp_path / "saved" / file.name, shallow=False)
    (tmp_path / "saved" / file.name).unlink()
    assert max(to_send, to_save) <= 150


@on_linux
@pytest.mark.large
async def test_an_endless_download_ends_at_the_stated_limit(pair, world, tmp_path):
    alice, _, _ = pair
    (file := tmp_path / "a.txt").write_text("a")
    await alice("send", "Plans", "-f", file)
    world.proxy.stubs["/download/"] = streaming(bytes(2**20))
    out, notes, peak = await measured("-p", "bob", "history", "Plans", "--save-files", saved := tmp_path / "saved")
    assert notes[-1] == "pqmatrix: Cannot download a.txt: it is over the limit of 4,000,000,000 bytes"
    assert ("not saved" in out, list(saved.iterdir()), peak <= 150) == (True, [], True)
