"""Saves one attachment, so that no unverified plaintext ever reaches the disk.

1. The bytes are fetched as they are into a file without a name, which vanishes however the process ends.
2. An encrypted file's SHA-256 is checked.
3. Only then is it decrypted, into a hidden file, which takes the final name once it is complete.
"""

import asyncio
import hashlib
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from Crypto.Cipher import AES
from unpaddedbase64 import decode_base64

from .._nio.client import AsyncClient
from . import media
from .content import Attachment
from .errors import Failure
from .file_names import move_to_free_name, safe_name

_PIECE_BYTES = 1024 * 1024


async def save_attachment(client: AsyncClient, attachment: Attachment, folder: Path) -> Path:
    """Saves under the sender's name for the file, made safe, and numbered if that is taken. Raises `Failure`."""
    name = safe_name(attachment.name)
    if (path := media.download_path(attachment.url)) is None:
        raise Failure(f"{name} has no valid address on a Matrix server")
    mismatch = Failure(f"{name} is not the file that was sent: its hash or key does not match")
    try:
        digest, decrypt = _read_keys(attachment.encryption) if attachment.encryption else (None, bytes)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise mismatch from error
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as fetched:
            try:
                await media.fetch(client, path, fetched)
            except Failure as failure:
                raise Failure(f"Cannot download {name}: {failure}") from failure
            if digest is not None and digest != await _sha256(fetched):
                raise mismatch
            return await _write_out(fetched, decrypt, folder / name)
    except OSError as error:
        raise Failure(f"Cannot save {name} in {folder}: {error.strerror}") from error


def _read_keys(keys: dict[str, Any]) -> tuple[bytes, Callable[[bytes], bytes]]:
    """The ciphertext's hash, and a function that decrypts it piece by piece.

    Attachments use AES-CTR. The IV's first 8 bytes are the nonce, and the rest is the counter's first value.
    """
    iv = decode_base64(keys["iv"])
    cipher = AES.new(decode_base64(keys["key"]["k"]), AES.MODE_CTR, nonce=iv[:8], initial_value=int.from_bytes(iv[8:]))
    return decode_base64(keys["hashes"]["sha256"]), cipher.decrypt


async def _sha256(file: IO[bytes]) -> bytes:
    digest = hashlib.sha256()
    await _for_each_piece(file, digest.update)
    return digest.digest()


async def _write_out(fetched: IO[bytes], decrypt: Callable[[bytes], bytes], wanted: Path) -> Path:
    handle, partial = tempfile.mkstemp(dir=wanted.parent, prefix=".pqmatrix-", suffix=".part")
    try:
        with open(handle, "wb") as file:
            await _for_each_piece(fetched, lambda piece: file.write(decrypt(piece)))
        return move_to_free_name(Path(partial), wanted)
    finally:
        Path(partial).unlink(missing_ok=True)


async def _for_each_piece(file: IO[bytes], use: Callable[[bytes], object]) -> None:
    """Goes through a file from its start. Each piece has its own turn in a thread, so cancelling stops it at once."""
    file.seek(0)
    while piece := await asyncio.to_thread(file.read, _PIECE_BYTES):
        await asyncio.to_thread(use, piece)
