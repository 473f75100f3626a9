"""Others' text, made safe for a terminal."""

import re

_LINE_BREAK = re.compile("\r\n|[\n\r\v\f\x85\u2028\u2029]")
# C0 and C1 controls, which start every escape code; the marks, overrides and isolates that reorder text; surrogates.
# Joiners stay, since emoji and several scripts need them.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, *, multiline: bool = False) -> str:
    """The text with U+FFFD for whatever could steer a terminal. Line breaks become spaces unless `multiline`."""
    lines = (_UNSAFE.sub("\ufffd", line.replace("\t", "    ")) for line in _LINE_BREAK.split(text))
    return ("\n" if multiline else " ").join(lines)
