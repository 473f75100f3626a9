"""Names for the files that others send."""

import itertools
import os
import re
from pathlib import Path

from .text import printable

_FORBIDDEN_IN_NAMES = re.compile('[<>:"|?*\ufffd]')
_WINDOWS_DEVICES = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d) *(\.|$)")


def safe_name(given: str) -> str:
    """One visible path component that every common file system takes."""
    name = _FORBIDDEN_IN_NAMES.sub("_", re.split(r"[/\\]", printable(given))[-1]).strip(" .").lstrip("-. ") or "file"
    stem, suffix = os.path.splitext(f"_{name}" if _WINDOWS_DEVICES.match(name) else name)
    return stem.encode()[:200].decode(errors="ignore") + suffix.encode()[:30].decode(errors="ignore")


def move_to_free_name(file: Path, wanted: Path) -> Path:
    """Renames a file to `wanted`, or to "name (2).ext" and so on if that is taken. It replaces nobody's file."""
    path, copies = wanted, itertools.count(2)
    while True:
        try:
            # A rename would replace an existing file, so an empty one claims the name first.
            path.touch(mode=0o600, exist_ok=False)
            break
        except FileExistsError:
            path = wanted.with_name(f"{wanted.stem} ({next(copies)}){wanted.suffix}")
    try:
        return file.replace(path)
    except OSError:
        path.unlink()
        raise
