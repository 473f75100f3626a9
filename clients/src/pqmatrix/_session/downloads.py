"""Attachments, up and down."""

import asyncio
import itertools
import os
import re
from pathlib import Path

import aiohttp
import nio
from nio.crypto.attachments import decrypt_attachment

from .._nio.client import AsyncClient
from .errors import Failure
from .file_names import safe_name
from .messages import Event, describe
from .text import printable

_MXC = re.compile(r"mxc://[\w.:\[\]-]+/[\w-]+", re.ASCII)


async def save_file(client: AsyncClient, event: Event, folder: Path) -> Path:
    """Saves under the sender's name for the file, made safe, and numbered if that is taken."""
    message = describe(client, "", event)
    if not (message and (attachment := message.content.attachment)):
        raise Failure(f"This is {(message and message.content.remark) or 'not a file'}")
    name = safe_name(attachment.name)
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
