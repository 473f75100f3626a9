"""The user's one recovery key, which opens the vault and the key box."""

import base64
import re
import secrets

PREFIX = "PQV1"
_FORM = re.compile(PREFIX + "[A-Z2-7]{52}")
# Base32 has no 0, 1 or 8, so those can only be misread letters.
_LOOKALIKES = str.maketrans("018", "OIB")


def new_recovery_key() -> str:
    """A random recovery key for `AsyncClient.set_up`. Show it to the user first: it is stored nowhere."""
    return in_groups(PREFIX + base64.b32encode(secrets.token_bytes(32)).decode()[:52])


def read_recovery_key(typed: str) -> str | None:
    """Without its spaces. None if the text is no such key."""
    key = re.sub(r"[\s\-\u2010-\u2015\ufeff]", "", typed).upper()
    key = key[: len(PREFIX)] + key[len(PREFIX) :].translate(_LOOKALIKES)
    return key if _FORM.fullmatch(key) else None


def in_groups(key: str) -> str:
    return " ".join(re.findall("....", key))
