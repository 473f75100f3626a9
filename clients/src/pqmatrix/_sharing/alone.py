"""For work that must have a store's folder to itself."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .patience import Patience
from .venue import Venue


@contextmanager
def alone_in(folder: Path, subject: str) -> Iterator[None]:
    """Waits a while for the owner and all guests to end, and else raises `StoreError`."""
    venue, patience = Venue(folder), Patience(subject)
    try:
        while not venue.try_to_own(None):
            time.sleep(patience.pause("cannot run beside this one"))
        yield
    finally:
        venue.give_up()
