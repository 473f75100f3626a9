"""Sends a file to a room."""

import asyncio
import io
import mimetypes
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import nio

from .._nio.client import AsyncClient
from .._types import Protection
from .errors import Failure
from .text import printable


class Sent(NamedTuple):
    event_id: str
    # The label of this very event.
    protection: Protection


async def send_file(
    client: AsyncClient, room_id: str, path: Path, *, ignore_unverified: bool
) -> Sent | nio.ErrorResponse:
    """Returns the error of the upload or of the send. Raises what `room_send` does, and `Failure`."""
    name = printable(path.name)
    with _reading(path):
        size = path.stat().st_size
    await _check_size(client, name, size)
    with _reading(path):
        data = await asyncio.to_thread(path.read_bytes)
    is_plain = await _is_surely_plain(client, room_id)
    mimetype = mimetypes.guess_type(name)[0] or "application/octet-stream"
    # The server is not told the name of an encrypted file.
    uploaded, keys = await client.upload(
        io.BytesIO(data), mimetype, name if is_plain else None, encrypt=not is_plain, filesize=len(data)
    )
    if isinstance(uploaded, nio.ErrorResponse):
        return uploaded
    kind = mimetype.partition("/")[0]
    content: dict[str, Any] = {
        "msgtype": f"m.{kind}" if kind in ("image", "audio", "video") else "m.file",
        "body": name,
        "filename": name,
        "info": {"mimetype": mimetype, "size": len(data)},
    }
    content |= {"file": {**keys, "url": uploaded.content_uri}} if keys else {"url": uploaded.content_uri}
    response = await client.room_send(room_id, "m.room.message", content, ignore_unverified_devices=ignore_unverified)
    if isinstance(response, nio.ErrorResponse):
        return response
    # If encryption was turned on during the upload, the event is encrypted and the file is not.
    return Sent(response.event_id, client.protection(response) if keys else Protection.NONE)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Failure(f"Cannot read {printable(str(path))}: {error.strerror}") from error


async def _check_size(client: AsyncClient, name: str, size: int) -> None:
    config = await client.content_repository_config()
    limit = None if isinstance(config, nio.ErrorResponse) else config.upload_size
    if limit is not None and size > limit:
        raise Failure(f"{name} is {size:,} bytes, and the server takes at most {limit:,}")


async def _is_surely_plain(client: AsyncClient, room_id: str) -> bool:
    """The server is asked too, since encryption may have been turned on after our last sync."""
    status = await client.room_pq_status(room_id)
    if isinstance(status, nio.ErrorResponse) or status.mode is not None:
        return False
    state = await client.room_get_state_event(room_id, "m.room.encryption")
    is_plain = isinstance(state, nio.ErrorResponse) and state.status_code == "M_NOT_FOUND"
    # Under a stricter floor the message will be refused, and the file must not have gone ahead of it.
    return is_plain and client.pq.min_mode == "preferred"
