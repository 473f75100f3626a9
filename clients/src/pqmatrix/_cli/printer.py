"""Prints messages in order, and saves their files meanwhile.

A file's message says where it was saved, so it is printed when its download ends. One whose download outlasts the
caller's patience is *overdue*: later messages overtake it.
"""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from .. import AsyncClient
from .._session.content import Kind
from .._session.conversation import Conversation, fetch_with_edits
from .._session.downloads import Downloads
from .._session.errors import Failure
from .._session.file_names import safe_name
from .._session.messages import Event, Message, describe
from .._session.tasks import cancel_all
from .._session.text import printable
from .invocation import Invocation
from .messages import as_json, as_lines
from .names import room_name
from .output import note
from .streams import room_for_output

# How many printed messages are kept for links to point to. Older ones are fetched again.
_REMEMBERED = 1000


@dataclass(frozen=True, eq=False)
class _Entry:
    """A message as it will be printed, but for the outcome of its download."""

    message: Message
    data: dict[str, object]
    lines: list[str]
    download: asyncio.Task[Path] | None

    @property
    def address(self) -> tuple[str, str]:
        """Its room and event id, in a form that can be written as UTF-8 whatever the server sent."""
        return self.message.room_id, printable(self.message.event_id or "")


class Printer:
    """Leaving its `async with` cancels the downloads that still run."""

    def __init__(self, call: Invocation, client: AsyncClient) -> None:
        self._out = call.out
        self._client = client
        self._shows_ids = call.arguments.ids
        self._conversation = Conversation(_REMEMBERED)
        folder = call.arguments.save_files
        self._downloads = Downloads(client, folder) if folder else None
        self._unreported: set[asyncio.Task[Path]] = set()
        self._ended: asyncio.Queue[_Entry] = asyncio.Queue()
        self._overdue: set[_Entry] = set()

    @property
    def overdue(self) -> set[tuple[str, str]]:
        """The room and event id of each overdue message."""
        return {entry.address for entry in self._overdue}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await cancel_all(self._unreported)

    async def show(self, events: Iterable[tuple[str, Event]], *, patience: float | None = None) -> None:
        """Takes events with their room ids, each room's oldest first. It prints nothing for a change of state.

        It waits for their downloads for `patience` seconds in all. Without that, it waits until they end.
        """
        # After a crash, a repeated batch and the left-over downloads can hold the same message.
        overdue = self.overdue
        described = (describe(self._client, room_id, event) for room_id, event in events)
        messages = [message for message in described if message and (message.room_id, message.event_id) not in overdue]
        downloads = [self._start_download(message) for message in messages]
        deadline = None if patience is None else time.monotonic() + patience
        for message, download in zip(messages, downloads, strict=True):
            entry = await self._prepare(message, download)
            if download:
                await asyncio.wait([download], timeout=deadline and max(deadline - time.monotonic(), 0))
            if download and not download.done():
                self._put_off(entry, download)
            else:
                await room_for_output()
                self._print(entry)

    async def show_overdue(self) -> None:
        """Waits until an overdue download has ended, and prints the messages of all that have."""
        entries = [await self._ended.get(), *(self._ended.get_nowait() for _ in range(self._ended.qsize()))]
        for entry in entries:
            self._print(entry)
            self._overdue.remove(entry)

    def _start_download(self, message: Message) -> asyncio.Task[Path] | None:
        if not (self._downloads and message.content.kind is Kind.FILE):
            return None
        self._unreported.add(download := asyncio.create_task(self._downloads.save(message)))
        return download

    async def _prepare(self, message: Message, download: asyncio.Task[Path] | None) -> _Entry:
        await self._fetch_originals(message)
        room = self._client.rooms.get(message.room_id)
        name, conversation = room_name(room) if room else message.room_id, self._conversation
        entry = _Entry(message, as_json(message, name, conversation), as_lines(message, name, conversation), download)
        conversation.add(message)
        return entry

    async def _fetch_originals(self, message: Message) -> None:
        for target in message.targets:
            known = self._conversation.find(message.room_id, target)
            if known is None or known.content.kind is Kind.UNREADABLE:
                for event in await fetch_with_edits(self._client, message.room_id, target):
                    if fetched := describe(self._client, message.room_id, event):
                        self._conversation.add(fetched)

    def _put_off(self, entry: _Entry, download: asyncio.Task[Path]) -> None:
        message = entry.message
        self._overdue.add(entry)
        download.add_done_callback(lambda _: self._ended.put_nowait(entry))
        if attachment := message.content.attachment:
            note(f"Still fetching {safe_name(attachment.name)} from {message.sender}; its message follows")

    def _print(self, entry: _Entry) -> None:
        data, lines, content = entry.data, entry.lines, entry.message.content
        if content.kind is Kind.FILE:
            data["saved_to"] = path = self._outcome(entry.download) if entry.download else None
            if content.attachment:
                lines.append(f"  file, saved to {path}" if path else "  file, not saved (see --save-files)")
        if self._shows_ids:
            lines.insert(1, f"  id {entry.message.event_id!r}")
        self._out.result(data, *lines)

    def _outcome(self, download: asyncio.Task[Path]) -> str | None:
        self._unreported.remove(download)
        try:
            return str(download.result())
        except Failure as failure:
            note(str(failure))
            return None
