"""The commands that send a special kind of message, or act on an earlier one.

The box holds the whole intent as text, such as `/edit ^2 new words`, where `^2` is a message that was picked. So a
draft, or text that is handed back after a failure, still means what it meant.
"""

import re

from .._session import posting
from .._session.composing import edit_post, reaction_post, reply_link, text_post, thread_link
from .._session.errors import Failure
from .._session.messages import Message
from .._session.subjects import is_latest_candidate, no_latest
from .badges import identifier, label
from .command import Command
from .failures import sorting_failures
from .model import Model, Room, joined
from .person import Person
from .sending import Sender, formatted

_NUMBER = r"(?:\^(\d{1,9})\b\s*)?+"
# The start of a command that acts on a message: its name, and the message's number if it has one.
ACTION = re.compile(rf"/(reply|thread|edit|react|delete)(?:\s+|$){_NUMBER}", re.IGNORECASE)
_ON_OWN = ("edit", "delete")
_EXCERPT_LENGTH = 200


class MessageCommands:
    def __init__(self, model: Model, person: Person, sender: Sender) -> None:
        self._model = model
        self._me = model.client.user_id
        self._person = person
        self._sender = sender

    @property
    def commands(self) -> tuple[Command, ...]:
        text = r"([\s\S]+)"
        return (
            Command("/reply TEXT", "Answer the latest message of another", self._reply, _NUMBER + text),
            Command("/thread TEXT", "Answer it in a thread", self._thread, _NUMBER + text),
            Command("/react EMOJI", "React to it, as with :+1:", self._react, _NUMBER + text),
            Command("/edit TEXT", "Replace your latest message", self._edit, _NUMBER + text),
            Command("/delete [REASON]", "Delete your latest message", self._delete, f"{_NUMBER}{text}?"),
            Command("/plain TEXT", "Send text without Markdown", self._plain, text),
            Command("/notice TEXT", "Send a notice, which bots ignore", self._notice, text),
        )

    def subject_of(self, typed: str) -> Message | None:
        """The message that a half-typed command would act on."""
        if not ((found := ACTION.match(typed)) and (room := self._model.current)):
            return None
        try:
            return self._subject(room, found[1].lower(), found[2] or "")
        except Failure:
            return None

    def _subject(self, room: Room, action: str, number: str) -> Message:
        if number:
            picked = room.picked[int(number) - 1 : int(number)]
            if picked and (message := self._model.message(room, picked[0])):
                return message
            raise Failure(f"No message ^{number} is at hand. Ctrl+R picks one")
        own = action in _ON_OWN
        for item in reversed(room.timeline.order):
            message = self._model.message(room, item) if isinstance(item, str) else None
            if message and is_latest_candidate(message, self._me, own=own):
                return message
        raise no_latest(own=own)

    def _begin(self, action: str, number: str) -> tuple[Room, Message, str]:
        """The room, the message, and a start for the command that names this very message."""
        room = joined(self._model.current)
        message = self._subject(room, action, number)
        return room, message, f"/{action} ^{room.number(message.event_id or '')} "

    async def _reply(self, number: str, text: str) -> None:
        room, original, start = self._begin("reply", number)
        link = reply_link(original, self._me)
        post = formatted(text, lambda markdown: text_post(text, markdown=markdown, link=link))
        await self._sender.send(room, start + text, post)

    async def _thread(self, number: str, text: str) -> None:
        room, original, start = self._begin("thread", number)
        link = thread_link(original)
        post = formatted(text, lambda markdown: text_post(text, markdown=markdown, link=link))
        await self._sender.send(room, start + text, post)

    async def _react(self, number: str, key: str) -> None:
        room, original, start = self._begin("react", number)
        await self._sender.send(room, start + key, reaction_post(original, key))

    async def _edit(self, number: str, text: str) -> None:
        room, original, start = self._begin("edit", number)
        post = formatted(text, lambda markdown: edit_post(original, self._me, text, markdown=markdown))
        await self._sender.send(room, start + text, post)

    async def _delete(self, number: str, reason: str) -> None:
        room, message, _ = self._begin("delete", number)
        shown = label(self._model.shown_text(room, message.event_id or "")[:_EXCERPT_LENGTH])
        question = (
            f"Delete this message by {identifier(message.sender)}, and its edits?\n\n“{shown}”\n\n"
            "Whoever has read it may have kept a copy." + (" Your reason is not encrypted." if reason else "")
        )
        if await self._person.ask("Delete the message", question, "Delete"):
            with sorting_failures():
                await posting.delete(self._model.client, message, reason or None)
            self._person.tell("Deleted")

    async def _plain(self, text: str) -> None:
        await self._sender.send(joined(self._model.current), f"/plain {text}", text_post(text))

    async def _notice(self, text: str) -> None:
        post = formatted(text, lambda markdown: text_post(text, markdown=markdown, notice=True))
        await self._sender.send(joined(self._model.current), f"/notice {text}", post)
