"""Bounds the wait for a place at a store, and says what stood in the way."""

import random
import time

from .._types import StoreError
from . import limits


class Patience:
    """
    Args:
        subject: Names the store, at the start of a sentence.
    """

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._start = time.monotonic()

    def pause(self, objection: str | None) -> float:
        """How long to sleep before the next try. Raises `StoreError` once we have waited long enough.

        `objection` says why we cannot run beside the store's user. Without one, that user may just be starting.
        """
        if time.monotonic() - self._start > (limits.TURN_SECONDS if objection else limits.SILENCE_SECONDS):
            cause = objection or "does not share it, as `login` and `logout` do not, or cannot be reached"
            raise StoreError(
                f"{self._subject} is in use by another pqmatrix command, which {cause}; "
                "stop that one, or log in once more under another --profile"
            )
        # Two processes in step could keep each other out for ever.
        return random.uniform(0.5, 1.5) * limits.RETRY_SECONDS
