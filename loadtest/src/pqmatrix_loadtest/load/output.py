"""The folder that a load test writes."""

from pathlib import Path
from tempfile import TemporaryFile

import msgspec

RESULTS = "results.json"


def prepare_folder(folder: Path) -> None:
    """A folder that cannot be written must not cost a whole run."""
    folder.mkdir(parents=True, exist_ok=True)
    TemporaryFile(dir=folder).close()


def write_results(results: msgspec.Struct, folder: Path) -> None:
    (folder / RESULTS).write_bytes(msgspec.json.format(msgspec.json.encode(results)) + b"\n")
