"""Finds the message that a person wants to answer, edit, react to or delete."""

import nio

from .._nio.client import AsyncClient
from .content import Kind
from .errors import Cause, Failure, ok
from .history import going_back
from .messages import Message, decrypted, describe

_NOT_MESSAGES = (Kind.REACTION, Kind.DELETION, Kind.DELETED, Kind.POLL_ANSWER, Kind.POLL_END)


def is_latest_candidate(message: Message, own_user_id: str, *, own: bool) -> bool:
    """Whether it can be what "the last message" means: our own, or else someone else's."""
    is_message = message.content.kind not in _NOT_MESSAGES and message.new_content is None
    return is_message and (message.sender == own_user_id) is own


def no_latest(*, own: bool) -> Failure:
    return Failure(f"{'You have sent no' if own else 'Nobody else has sent a'} message in this room", Cause.USAGE)


async def latest_message(client: AsyncClient, room_id: str, *, own: bool) -> Message:
    async for event in going_back(client, room_id, client.next_batch):
        message = describe(client, room_id, decrypted(client, room_id, event))
        if message and message.event_id and is_latest_candidate(message, client.user_id, own=own):
            return message
    raise no_latest(own=own)


async def fetch_message(client: AsyncClient, room_id: str, event_id: str) -> Message:
    """For an edit's id it gives the message that was edited, since that is what readers see."""
    message = await _fetch(client, room_id, event_id)
    if message.new_content and message.refers_to:
        original = await _fetch(client, room_id, message.refers_to)
        return original if original.sender == message.sender else message
    return message


async def _fetch(client: AsyncClient, room_id: str, event_id: str) -> Message:
    found = await client.room_get_event(room_id, event_id)
    if isinstance(found, nio.ErrorResponse) and found.status_code == "M_NOT_FOUND":
        raise Failure(f"The room has no message {event_id}", Cause.USAGE)
    message = describe(client, room_id, decrypted(client, room_id, ok(found, "fetch the message").event))
    if message is None:
        raise Failure(f"{event_id} is a change of the room's state, not a message", Cause.USAGE)
    if message.event_id != event_id:
        raise Failure(f"The server answered with another event than {event_id}")
    return message
