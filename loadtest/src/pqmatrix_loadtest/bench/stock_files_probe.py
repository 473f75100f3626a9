"""The baseline of the `files` suite: a stock nio script that sends or saves an encrypted file.

It uses as little memory as nio's API allows. An upload streams, and `decrypt_attachment` takes a whole file.
"""

import asyncio
import os
import sys
from pathlib import Path

import nio
from nio.crypto.attachments import decrypt_attachment

TOKEN_VARIABLE = "BENCH_ACCESS_TOKEN"


async def send(client: nio.AsyncClient, _: nio.SyncResponse, room_id: str, path: Path) -> None:
    size = path.stat().st_size
    with path.open("rb") as file:
        uploaded, keys = await client.upload(file, encrypt=True, filesize=size)
    if not (isinstance(uploaded, nio.UploadResponse) and keys):
        sys.exit(str(uploaded))
    content = {
        "msgtype": "m.file",
        "body": path.name,
        "info": {"size": size},
        "file": keys | {"url": uploaded.content_uri},
    }
    sent = await client.room_send(room_id, "m.room.message", content, ignore_unverified_devices=True)
    if isinstance(sent, nio.ErrorResponse):
        sys.exit(str(sent))


async def save(client: nio.AsyncClient, sync: nio.SyncResponse, room_id: str, path: Path) -> None:
    event = sync.rooms.join[room_id].timeline.events[-1]
    if not (isinstance(event, nio.RoomEncryptedFile) and event.decrypted):
        sys.exit("the last event is not a readable, encrypted file")
    downloaded = await client.download(event.url)
    if not isinstance(downloaded, nio.MemoryDownloadResponse):
        sys.exit(str(downloaded))
    path.write_bytes(decrypt_attachment(downloaded.body, event.key["k"], event.hashes["sha256"], event.iv))


async def main(action: str, url: str, store: str, user_id: str, device_id: str, room_id: str, path: str) -> None:
    client = nio.AsyncClient(url, store_path=store, config=nio.AsyncClientConfig(max_timeouts=2))
    client.restore_login(user_id, device_id, os.environ[TOKEN_VARIABLE])
    try:
        if isinstance(sync := await client.sync(), nio.ErrorResponse):
            sys.exit(str(sync))
        await {"send": send, "save": save}[action](client, sync, room_id, Path(path))
    finally:
        await client.close()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
