"""Key exports, in the format that Element reads and writes."""

import json
from pathlib import Path
from typing import Any

import nio
from nio.crypto import key_export
from unpaddedbase64 import decode_base64

from .._machine import limits


def write(path: str, passphrase: str, rounds: int, entries: list[dict[str, Any]]) -> None:
    # Given a string, nio would encode the passphrase as Latin-1. The specification says UTF-8.
    key_export.encrypt_and_save(json.dumps(entries).encode(), path, passphrase.encode(), rounds)  # type: ignore[arg-type]


def read(path: str, passphrase: str) -> list[Any]:
    try:
        with Path(path).open("rb") as file:
            if len(data := file.read(limits.MAX_KEY_FILE_BYTES + 1)) > limits.MAX_KEY_FILE_BYTES:
                raise ValueError(f"it is over the limit of {limits.MAX_KEY_FILE_BYTES:,} bytes")
        text = data.decode("utf-8-sig").strip()
        del data
        if not (text.startswith(key_export.HEADER) and text.endswith(key_export.FOOTER)):
            raise ValueError(f"it is not enclosed in {key_export.HEADER} and its END line")
        payload = "".join(text.removeprefix(key_export.HEADER).removesuffix(key_export.FOOTER).split())
        if not 1 <= (rounds := int.from_bytes(decode_base64(payload)[33:37])) <= limits.MAX_ROUNDS:
            raise ValueError(f"it asks for {rounds:,} rounds of key derivation, not 1 to {limits.MAX_ROUNDS:,}")
        del text
        entries = json.loads(key_export.decrypt(payload, passphrase.encode()))  # type: ignore[arg-type]
        if not isinstance(entries, list):
            raise ValueError("it holds no list of sessions")
    except RecursionError:
        raise nio.EncryptionError(f"Cannot read the key export {path}: it is nested too deeply") from None
    except MemoryError:
        raise nio.EncryptionError(f"Cannot read the key export {path}: it does not fit in memory") from None
    except (ValueError, IndexError) as error:
        cause = "the passphrase is wrong, or the file is damaged" if "HMAC" in str(error) else error
        raise nio.EncryptionError(f"Cannot read the key export {path}: {cause}") from error
    return entries
