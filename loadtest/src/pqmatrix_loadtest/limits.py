"""Limits on the size and nesting of what this package reads. `docs/load-tests.md` states them."""

import codecs
import re
from pathlib import Path

from .errors import CommandError

_KIB, _MIB = 1024, 1024 * 1024
# The default workload takes 2 kB with its comments.
WORKLOAD_BYTES = 64 * _KIB
# About 300,000 devices.
ACCOUNTS_BYTES = 32 * _MIB
# A run's results grow with the number of Synapse's tables, and not with its users.
RESULTS_BYTES = _MIB
# A key or a password in the trial server's folder, or that server's answer to a registration.
SMALL_BYTES = 64 * _KIB
# Enough for 3 kB of state for each member of a room of 10,000, the largest that a workload can have.
ANSWER_BYTES = 32 * _MIB
ANSWER_HEAD_BYTES = 64 * _KIB
ANSWER_SECONDS = 120
RETRY_AFTER_SECONDS = 60
# All the syncs and pages of history with which a device catches up once. That is 100,000 events of 1 kB.
CATCH_UP_ANSWERS = 2000
CATCH_UP_BYTES = 128 * _MIB

_JSON_DEPTH = 32
# Parsed JSON can take 30 times its size, so the size alone does not bound the memory.
_JSON_TOKENS = 4_000_000
_TOKEN = re.compile(rb'"[^"]*"?|([\[{])|([\]}])|,')


class LimitError(CommandError):
    """An input is too large, too deeply nested or too slow."""


def too_large(name: object, limit: int) -> LimitError:
    size = f"{limit // _MIB} MiB" if limit >= _MIB else f"{limit // _KIB} KiB"
    return LimitError(f"{name} is over the limit of {size}")


def read_file(path: Path, limit: int) -> bytes:
    """The file without a UTF-8 byte order mark. It may be a pipe or a device, so its size is not asked for."""
    with path.open("rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise too_large(path, limit)
    return data.removeprefix(codecs.BOM_UTF8)


def check_json(name: object, data: bytes) -> bytes:
    """Returns `data` if it is safe to parse. Whether it is valid JSON is left to the parser."""
    depth = 0
    # Without these two escapes, each quote starts or ends a string.
    for count, token in enumerate(_TOKEN.finditer(data.replace(b"\\\\", b"").replace(b'\\"', b""))):
        depth += bool(token[1]) - bool(token[2])
        if depth > _JSON_DEPTH:
            raise LimitError(f"{name} is nested more than {_JSON_DEPTH} levels deep")
        if count >= _JSON_TOKENS:
            raise LimitError(f"{name} has more than {_JSON_TOKENS:,} strings, brackets and commas")
    return data
