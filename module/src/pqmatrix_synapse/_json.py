"""Bounds the shape of JSON from outside before it is parsed, since parsed JSON can take 30 times its size."""

import re

_MAX_DEPTH = 32
# A request for 1,000 devices has about 8,000.
_MAX_TOKENS = 20_000
_TOKEN = re.compile(rb'"[^"]*"?|([\[{])|([\]}])|,')


def check_json(data: bytes) -> bytes:
    """Returns `data`, or raises `ValueError`. Whether it is valid JSON is left to the parser."""
    depth = 0
    # Without these two escapes, each quote starts or ends a string.
    for count, token in enumerate(_TOKEN.finditer(data.replace(b"\\\\", b"").replace(b'\\"', b""))):
        depth += bool(token[1]) - bool(token[2])
        if depth > _MAX_DEPTH:
            raise ValueError(f"it is nested more than {_MAX_DEPTH} levels deep")
        if count >= _MAX_TOKENS:
            raise ValueError(f"it has more than {_MAX_TOKENS:,} strings, brackets and commas")
    return data
