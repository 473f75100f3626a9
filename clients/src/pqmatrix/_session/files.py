"""Attachments, up and down."""

import asyncio
import io
import itertools
import mimetypes
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import nio
from nio.crypto.attachments import decrypt_attachment

from .._nio.client import AsyncClient
from .._types import Protection
from .errors import Failure
from .messages import Event, describe
from .text import printable

_FORBIDDEN_IN_NAMES = re.compile('[<>:"|?*\ufffd]')
_WINDOWS_DEVICES = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d) *(\.|$)")
_MXC = re.compile(r"mxc://[\w.:\[\]-]+/[\w-]+", re.ASCII)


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


async def save_file(client: AsyncClient, event: Event, folder: Path) -> Path:
    """Saves under the sender's name for the file, made safe, and numbered if that is taken."""
    message = describe(client, "", event)
    if not (message and (attachment := message.content.attachment)):
        raise Failure(f"This is {(message and message.content.remark) or 'not a file'}")
    name = _safe_name(attachment.name)
    data = await _download(client, name, attachment.url)
    if keys := attachment.encryption:
        try:
            data = await asyncio.to_thread(
                decrypt_attachment, data, keys["key"]["k"], keys["hashes"]["sha256"], keys["iv"]
            )
        except (nio.EncryptionError, AttributeError, KeyError, TypeError, ValueError) as error:
            raise Failure(f"{name} is not the file that was sent: its hash or key does not match") from error
    try:
        return await asyncio.to_thread(_write_new, folder, Path(name), data)
    except OSError as error:
        raise Failure(f"Cannot save {name} in {folder}: {error.strerror}") from error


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


async def _download(client: AsyncClient, name: str, url: str) -> bytes:
    if not _MXC.fullmatch(url):
        raise Failure(f"{name} has no valid address on a Matrix server")
    try:
        response = await client.download(url)
    except ValueError as error:
        raise Failure(f"{name} has no valid address on a Matrix server") from error
    except (aiohttp.ClientError, TimeoutError) as error:
        raise Failure(f"Cannot download {name}: the server does not answer") from error
    if isinstance(response, nio.ErrorResponse):
        raise Failure(f"Cannot download {name}: {printable(response.message)}")
    # nio takes a proxy's error page for the file.
    if (status := response.transport_response.status) != 200 or not isinstance(response.body, bytes):
        raise Failure(f"Cannot download {name}: the server answered with status {status}")
    return response.body


def _safe_name(given: str) -> str:
    """One visible path component that every common file system takes."""
    name = _FORBIDDEN_IN_NAMES.sub("_", re.split(r"[/\\]", printable(given))[-1]).strip(" .").lstrip("-. ") or "file"
    stem, suffix = os.path.splitext(f"_{name}" if _WINDOWS_DEVICES.match(name) else name)
    return stem.encode()[:200].decode(errors="ignore") + suffix.encode()[:30].decode(errors="ignore")


def _write_new(folder: Path, name: Path, data: bytes) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    copies = itertools.count(2)
    path = folder / name
    while True:
        try:
            with open(path, "xb", opener=lambda file, flags: os.open(file, flags, 0o600)) as file:
                file.write(data)
            return path
        except FileExistsError:
            path = folder / f"{name.stem} ({next(copies)}){name.suffix}"
