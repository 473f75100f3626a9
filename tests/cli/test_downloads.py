"""Downloads from a stub: their limits, their slots, and what they leave on disk."""

import asyncio
import os
from collections import Counter

import nio
import pytest
from aiohttp import web
from nio.crypto.attachments import encrypt_attachment

import pqmatrix
from cli.stubs import answering, streaming, stub_server
from pqmatrix._session import limits, saving
from pqmatrix._session.content import Attachment, Content, Kind
from pqmatrix._session.downloads import Downloads
from pqmatrix._session.errors import Failure
from pqmatrix._session.messages import Message
from pqmatrix._session.tasks import cancel_all
from support.world import until

PLAINTEXT = os.urandom(2_500_001)
CIPHERTEXT, KEYS = encrypt_attachment(PLAINTEXT)


@pytest.fixture
async def site():
    async with stub_server() as server:
        yield server


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "saved").mkdir()
    return folder


@pytest.fixture
async def downloads(site, folder):
    client = pqmatrix.AsyncClient(site.url, config=nio.AsyncClientConfig(encryption_enabled=False))
    client.access_token = "token"
    yield Downloads(client, folder)
    await client.close()


def file(media_id="a", sender="@alice:localhost", keys=KEYS):
    content = Content(Kind.FILE, attachment=Attachment("a.bin", f"mxc://localhost/{media_id}", keys))
    return Message("!room:localhost", "$event", sender, None, "m.room.message", content)


async def test_a_download_outlasts_a_rate_limit_and_a_broken_connection(site, downloads, folder):
    async def break_off(request):
        await (response := web.StreamResponse()).prepare(request)
        await response.write(CIPHERTEXT[:1_000_000])
        request.transport.close()
        return response

    answers = [answering(b'{"retry_after_ms": 1}', status=429), break_off, answering(CIPHERTEXT)]
    site.stubs["/download/"] = lambda request: answers.pop(0)(request)
    path = await downloads.save(file())
    assert (path.read_bytes() == PLAINTEXT, list(folder.iterdir()), path.stat().st_mode & 0o077) == (True, [path], 0)


async def never(_):
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("handler", "lowered", "cause"),
    [
        (answering(CIPHERTEXT[:-1] + bytes([CIPHERTEXT[-1] ^ 1])), {}, "hash or key does not match"),
        (streaming(bytes(65536)), {"DOWNLOAD_BYTES": 1_000_000}, "over the limit of 1,000,000 bytes"),
        (streaming(b"x", pause=1, headers={"Content-Length": "4000000001"}), {}, "limit of 4,000,000,000 bytes"),
        (streaming(b"x", pause=0.01), {"PACE_SECONDS": 0.2}, "less than 60,000 bytes"),
        (streaming(bytes(65536), pause=0.01), {"DOWNLOAD_SECONDS": 0.2}, "has not ended"),
        (never, {"DOWNLOAD_START_SECONDS": 0.2}, "does not answer"),
        (streaming(bytes(65536), status=500), {}, "over the limit of 8,000,000 bytes"),
        (answering(b'{"error": "Slow down", "retry_after_ms": 1}', status=429), {}, "Slow down"),
        (answering(b"<html>", status=502), {}, "status 502"),
    ],
)
async def test_a_bad_download_gets_one_line_and_leaves_nothing(
    site, downloads, folder, monkeypatch, handler, lowered, cause
):
    for name, value in lowered.items():
        monkeypatch.setattr(limits, name, value)
    site.stubs["/download/"] = handler
    with pytest.raises(Failure, match=rf"\A.*a\.bin.*{cause}.*\Z"):
        await downloads.save(file())
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("change", [{"iv": 1}, {"iv": "/" * 90}, {"key": {"k": "AA"}}, {"key": []}, {"hashes": {}}])
async def test_malformed_keys_are_refused(downloads, change):
    with pytest.raises(Failure, match="hash or key does not match"):
        await downloads.save(file(keys=KEYS | change))


async def test_cancelling_during_decryption_leaves_nothing(site, downloads, folder, monkeypatch):
    monkeypatch.setattr(saving, "_PIECE_BYTES", 10_000)
    site.stubs["/download/"] = answering(CIPHERTEXT)
    download = asyncio.create_task(downloads.save(file()))
    while not (download.done() or (names := os.listdir(folder))):
        await asyncio.sleep(0)
    await cancel_all([download])
    assert ([name.endswith(".part") for name in names], os.listdir(folder)) == ([True], [])


async def test_senders_share_the_slots(site, downloads, monkeypatch):
    monkeypatch.setattr(limits, "QUEUED_DOWNLOADS_PER_SENDER", 20)
    running = Counter()

    async def hang(request):
        running[request.path.rpartition("/")[2]] += 1
        await never(request)

    site.stubs |= {"/quick": answering(CIPHERTEXT), "/download/": hang}
    slow = [asyncio.create_task(downloads.save(file("mallory", "mallory"))) for _ in range(20)]
    await until(lambda: running.total() >= limits.DOWNLOADS_PER_SENDER)
    with pytest.raises(Failure, match="too many files are waiting"):
        await downloads.save(file("quick", "mallory"))
    assert (await downloads.save(file("quick"))).exists()
    assert running == {"mallory": limits.DOWNLOADS_PER_SENDER}

    slow += [asyncio.create_task(downloads.save(file(name, name))) for name in "abcdefghij"]
    await until(lambda: running.total() >= limits.DOWNLOADS)
    await asyncio.sleep(0.1)
    assert running.total() == limits.DOWNLOADS
    await cancel_all(slow)
    assert downloads.queued == 0
