"""Fetches and prints messages. Only a line of ours starts at the left edge, so no text can fake a label."""

from collections.abc import AsyncIterator

from .. import AsyncClient
from .._session.content import Kind
from .._session.conversation import Conversation, Link, fetch_with_edits
from .._session.downloads import save_file
from .._session.errors import Failure, ok
from .._session.labels import label_with_trust, local_time
from .._session.messages import Event, Message, describe
from .._session.text import printable
from .invocation import Invocation
from .names import room_name
from .output import EXCERPT, QUOTE, note

_PAGE = 100
# How many printed messages are kept for links to point to. Older ones are fetched again.
_REMEMBERED = 1000


async def going_back(client: AsyncClient, room_id: str, start: str, end: str | None = None) -> AsyncIterator[Event]:
    """A room's events, newest first."""
    while True:
        page = ok(await client.room_messages(room_id, start, end, limit=_PAGE), "fetch earlier messages")
        for event in page.chunk:
            yield event
        if page.end in (None, start):
            return
        start = page.end


class Printer:
    """Give it each room's events oldest first."""

    def __init__(self, call: Invocation, client: AsyncClient) -> None:
        self._call = call
        self._client = client
        self._conversation = Conversation(_REMEMBERED)

    async def show(self, room_id: str, event: Event) -> None:
        """Prints nothing for a change of the room's state."""
        if (message := describe(self._client, room_id, event)) is None:
            return
        await self._fetch_originals(message)
        room = self._client.rooms.get(room_id)
        name = room_name(room) if room else room_id
        data, lines = self._as_json(message, name), self._as_lines(message, name)
        if message.content.kind is Kind.FILE:
            data["saved_to"] = path = await self._save(event)
            if message.content.attachment:
                lines.append(f"  file, saved to {path}" if path else "  file, not saved (see --save-files)")
        self._call.out.result(data, *lines)
        self._conversation.add(message)

    async def _fetch_originals(self, message: Message) -> None:
        for target in message.targets:
            known = self._conversation.find(message.room_id, target)
            if known is None or known.content.kind is Kind.UNREADABLE:
                for event in await fetch_with_edits(self._client, message.room_id, target):
                    if fetched := describe(self._client, message.room_id, event):
                        self._conversation.add(fetched)

    def _as_json(self, message: Message, name: str) -> dict[str, object]:
        content = message.content
        data: dict[str, object] = {
            "type": content.kind.value,
            "room_id": message.room_id,
            "room_name": name,
            "event_id": message.event_id,
            "sender": message.sender,
            "time": message.time and message.time.isoformat(),
        }
        if content.kind is Kind.UNREADABLE:
            return data | {"reason": content.remark}
        new_content = message.new_content if self._conversation.replaced_by(message) else None
        data |= {
            "protection": message.protection.value,
            "verified": message.verified,
            "body": content.body,
            "event_type": message.event_type,
            "msgtype": content.msgtype,
            "reply_to": message.reply_to,
            "thread": message.thread,
            "refers_to": message.refers_to,
            "replaces": new_content and message.refers_to,
            "new_body": new_content and new_content.body,
        }
        extras: dict[Kind, dict[str, object]] = {
            Kind.LOCATION: {"geo_uri": content.geo_uri},
            Kind.POLL: {"options": content.options},
            Kind.POLL_ANSWER: {"choices": content.choices},
        }
        return data | extras.get(content.kind, {})

    def _as_lines(self, message: Message, name: str) -> list[str]:
        content = message.content
        time = f"{local_time(message.time)} " if message.time else ""
        heading = f"{time}{message.sender} in {name!r}"
        if content.kind is Kind.UNREADABLE:
            return [f"[unreadable: {content.remark}] {heading}"]
        if content.kind is Kind.DELETED:
            return [f"[deleted] {heading}"]
        lines = [f"[{label_with_trust(message.protection, message.verified)}] {heading}"]
        for link in self._conversation.links(message):
            lines += _link_lines(link)
        if (text := self._conversation.text_of(message)) or content.kind is Kind.TEXT:
            lines += [QUOTE + line for line in printable(text, multiline=True).split("\n")]
        return [*lines, f"  {content.remark}"] if content.remark else lines

    async def _save(self, event: Event) -> str | None:
        folder = self._call.arguments.save_files
        try:
            return str(await save_file(self._client, event, folder)) if folder else None
        except Failure as error:
            note(str(error))
            return None


def _link_lines(link: Link) -> list[str]:
    if link.sender is None:
        return [f"  {link.words} a message that cannot be fetched: {link.target!r}"]
    heading = f"  {link.words} a message by {link.sender} ({link.label})"
    return [heading + ":", EXCERPT + link.excerpt] if link.excerpt else [heading]
