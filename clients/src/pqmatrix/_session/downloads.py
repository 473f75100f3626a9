"""Runs downloads side by side, and shares the slots fairly among senders."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path

from .._nio.client import AsyncClient
from . import limits
from .errors import Failure
from .file_names import safe_name
from .messages import Message
from .saving import save_attachment


@dataclass
class _Share:
    """One sender's part of the slots and of the queue."""

    slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(limits.DOWNLOADS_PER_SENDER))
    queued: int = 0


class Downloads:
    def __init__(self, client: AsyncClient, folder: Path) -> None:
        self._client = client
        self._folder = folder
        self._slots = asyncio.Semaphore(limits.DOWNLOADS)
        self._shares: dict[str, _Share] = {}
        # How many downloads run or wait for a slot.
        self.queued = 0

    async def save(self, message: Message) -> Path:
        """Waits for a slot, and saves the message's file. Raises `Failure`. Cancelling it leaves nothing on disk."""
        if (attachment := message.content.attachment) is None:
            raise Failure(f"This is {message.content.remark or 'not a file'}")
        share = self._shares.get(message.sender) or _Share()
        if self.queued >= limits.QUEUED_DOWNLOADS or share.queued >= limits.QUEUED_DOWNLOADS_PER_SENDER:
            raise Failure(f"Cannot download {safe_name(attachment.name)}: too many files are waiting")
        self._shares[message.sender] = share
        share.queued += 1
        self.queued += 1
        try:
            # The sender's slot comes first, so that their backlog never stands in the common queue.
            async with share.slots, self._slots:
                return await save_attachment(self._client, attachment, self._folder)
        finally:
            share.queued -= 1
            self.queued -= 1
            if not share.queued:
                del self._shares[message.sender]
