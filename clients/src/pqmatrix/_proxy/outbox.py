"""Queues local mail and news for a client, and wakes its long poll."""

import asyncio
import html
import re
from collections import defaultdict
from typing import Any

from . import local_ids
from .store import Store
from .store.clients import Client
from .store.database import now
from .store.queues import Kind


class Outbox:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiters: defaultdict[int, set[asyncio.Future[None]]] = defaultdict(set)

    def mail(self, client: Client, event: dict[str, Any], *, is_key: bool = False) -> None:
        self._store.queues.add_mail(client, event, is_key=is_key)
        self.wake(client)

    def news(self, client: Client, kind: Kind, payload: Any, room_id: str = "") -> None:
        self._store.queues.add_news(client, kind, payload, room_id)
        self.wake(client)

    def notice(self, client: Client, text: str, room_id: str = local_ids.ROOM, after: Any = None) -> None:
        """With `after`, the room's latest real event, the notice takes its date, and so leaves the rooms in order."""
        if not client.is_bot:
            event_id = local_ids.new_event_id(after["event_id"] if after else "")
            self.news(
                client, Kind.NOTICE, notice(event_id, text, after["origin_server_ts"] if after else now()), room_id
            )

    def tell_all(self, text: str) -> None:
        for client in self._store.clients.all():
            self.notice(client, text)

    def wake(self, client: Client) -> None:
        for waiter in self._waiters[client.id]:
            if not waiter.done():
                waiter.set_result(None)

    async def wait(self, client: Client, seconds: float | None, *others: asyncio.Future[Any]) -> None:
        """Returns when something happens for this client, one of the others ends, or the time is over."""
        self._waiters[client.id].add(waiter := asyncio.get_running_loop().create_future())
        try:
            await asyncio.wait([waiter, *others], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._waiters[client.id].remove(waiter)


def notice(event_id: str, text: str, date: int) -> dict[str, Any]:
    """It can quote names that others chose, so its only markup is `code`. It mentions nobody, so it never pings."""
    markup = re.sub(r"`([^`\n]+)`", r"<code>\1</code>", html.escape(text)).replace("\n", "<br>")
    content = {"msgtype": "m.notice", "body": text, "m.mentions": {}}
    content |= {"format": "org.matrix.custom.html", "formatted_body": markup}
    return local_event(event_id, "m.room.message", content, date)


def local_event(event_id: str, event_type: str, content: dict[str, Any], date: int, **fields: Any) -> dict[str, Any]:
    event = {"event_id": event_id, "type": event_type, "content": content, "origin_server_ts": date}
    return {"sender": local_ids.USER, "unsigned": {}, **event, **fields}
