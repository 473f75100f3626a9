"""A huge, endless or deeply nested answer or key export is refused with one clear message."""

import json
import os
import subprocess
import sys
from pathlib import Path

import nio
import pytest
from nio.crypto import key_export

from cli.stubs import answering, streaming
from pqmatrix._machine import limits
from support.world import ok

pytestmark = pytest.mark.timeout(120)

LIMIT, DEPTH = 500_000, 100_000
DEEP_JSON = b"[" * DEPTH + b"]" * DEPTH
TOO_LARGE, TOO_DEEP = "over the limit of 500,000 bytes", "nested too deeply"
# For each path, a well-shaped answer with deep nesting inside.
DEEP = {
    "/keys/count": b"\x81\xa1a" + b"\x91" * DEPTH + b"\x90",
    "/keys/query": b'{"device_keys": {"@a:b": {"D": %b}}}' % DEEP_JSON,
    "/sync": b'{"next_batch": "s1", "a": %b}' % DEEP_JSON,
}


@pytest.mark.parametrize("path", DEEP)
@pytest.mark.parametrize("shape", ["endless", "over the limit", "deep"])
async def test_an_answer_is_refused_with_one_message_and_the_client_goes_on(world, monkeypatch, path, shape):
    monkeypatch.setattr(limits, "MAX_ANSWER_BYTES", LIMIT)
    alice = await world.login("alice")
    if path == "/keys/count":
        alice = await world.restart(alice)  # A new process counts its keys in the module again.
    elif path == "/keys/query":
        await world.room(alice)
        alice.parts.device_lists.mark_stale([alice.user_id])
    call = {"/keys/count": alice.keys_upload, "/keys/query": alice.keys_query, "/sync": alice.sync}[path]
    answer, cause = {
        "endless": (streaming(b" " * 65536), TOO_LARGE),
        "over the limit": (answering(b"{}".ljust(LIMIT + 1)), TOO_LARGE),
        "deep": (answering(DEEP[path]), TOO_DEEP),
    }[shape]
    requests = []

    async def handle(request):
        requests.append(request)
        return await answer(request)

    world.proxy.stubs[path] = handle
    error = await call()
    assert isinstance(error, nio.ErrorResponse) and len(requests) == 1
    world.proxy.stubs.clear()
    answered = len(world.proxy.seen(path))
    ok(await call())
    assert len(world.proxy.seen(path)) > answered
    assert cause in error.message and "\n" not in error.message and len(error.message) < 300


IMPORT = """
import asyncio, nio, pqmatrix

async def main():
    client = pqmatrix.AsyncClient("", store_path={store!r})
    client.restore_login("@alice:localhost", "A", "token")
    try:
        await client.import_keys({path!r}, "passphrase")
    except nio.EncryptionError as error:
        print(error)
    await client.close()

asyncio.run(main())
"""


@pytest.fixture(scope="module")
def forker():
    program = [sys.executable, Path(__file__).parents[1] / "cli" / "capped.py"]
    with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process


def huge(path):
    with path.open("wb") as file:
        file.truncate(2_000_000_000)


def endless(path):
    path.symlink_to("/dev/zero")


def deep(path):
    key_export.encrypt_and_save(DEEP_JSON, str(path), "passphrase", 1)


def wide(path):
    key_export.encrypt_and_save(b"[" + b"[]," * 15_000_000 + b"[]]", str(path), "passphrase", 1)


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (huge, "over the limit"),
        (endless, "over the limit"),
        (deep, TOO_DEEP),
        pytest.param(wide, "memory", marks=pytest.mark.large),
    ],
)
def test_a_key_export_is_refused_with_one_line_under_a_memory_cap(forker, tmp_path, make, cause):
    path, out, err = (tmp_path / name for name in ("keys", "out", "err"))
    make(path)
    source = IMPORT.format(store=str(tmp_path), path=str(path))
    job = {"source": source, "streams": [os.devnull, str(out), str(err)], "environment": {}}
    print(json.dumps(job), file=forker.stdin, flush=True)
    assert int(forker.stdout.readline()) == 0, err.read_text()
    [line] = out.read_text().splitlines()
    assert str(path) in line and cause in line
