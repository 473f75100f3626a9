"""Names for the files that others send."""

import os
import re

from .text import printable

_FORBIDDEN_IN_NAMES = re.compile('[<>:"|?*\ufffd]')
_WINDOWS_DEVICES = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d) *(\.|$)")


def safe_name(given: str) -> str:
    """One visible path component that every common file system takes."""
    name = _FORBIDDEN_IN_NAMES.sub("_", re.split(r"[/\\]", printable(given))[-1]).strip(" .").lstrip("-. ") or "file"
    stem, suffix = os.path.splitext(f"_{name}" if _WINDOWS_DEVICES.match(name) else name)
    return stem.encode()[:200].decode(errors="ignore") + suffix.encode()[:30].decode(errors="ignore")
