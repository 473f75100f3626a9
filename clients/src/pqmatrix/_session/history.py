"""Walks back through a room's events."""

from collections.abc import AsyncIterator

from .._nio.client import AsyncClient
from . import limits
from .errors import Failure, ok
from .messages import Event

_PAGE = 100


class TooFarBack(Failure):
    """The server still offers earlier pages, and the limit is reached."""

    def __init__(self, pages: int) -> None:
        reason = f"they go on past the limit of {pages:,} pages"
        super().__init__(f"Cannot fetch earlier messages: {reason}", brief=reason)


async def going_back(
    client: AsyncClient, room_id: str, start: str, end: str | None = None, *, wanted: int = 0
) -> AsyncIterator[Event]:
    """A room's events, newest first. The limit on pages is raised by enough for `wanted` events."""
    pages = limits.HISTORY_PAGES + wanted // _PAGE
    for _ in range(pages):
        page = ok(await client.room_messages(room_id, start, end, limit=_PAGE), "fetch earlier messages")
        for event in page.chunk:
            yield event
        if page.end in (None, start):
            return
        start = page.end
    raise TooFarBack(pages)
