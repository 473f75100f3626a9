"""Turns the machine's results into nio's events, and makes responses safe for nio to parse."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import nio

from .._machine.base import wire
from .._machine.base.sync_body import dig
from .._machine.context import logger
from .._machine.receiving.decryption import Decrypted
from .._types import Protection, Unreadable

RoomEvent = nio.Event | nio.BadEvent | nio.UnknownBadEvent

# Attributes of the object, not fields of `source`, so that no sender or server can set them.
_PROTECTION = "_pqmatrix_protection"
_UNREADABLE = "_pqmatrix_unreadable"

# nio makes these from an event's type alone, even if it has a state key.
_MESSAGES = (nio.RoomMessage, nio.StickerEvent, nio.ReactionEvent, nio.CallEvent)

# nio's parsers assume more than its schemas check.
PARSER_ERRORS = (Exception,)


@contextmanager
def skipping_what_nio_rejects() -> Iterator[None]:
    try:
        yield
    except PARSER_ERRORS as error:
        logger.warning("Skipping an event that nio cannot apply: %r", error)


def protection_of(event: object) -> Protection:
    protection: Protection = getattr(event, _PROTECTION, Protection.NONE)
    return protection


def set_protection(response: nio.RoomSendResponse, protection: Protection) -> None:
    setattr(response, _PROTECTION, protection)


def why_unreadable(event: object) -> Unreadable | None:
    return getattr(event, _UNREADABLE, None)


def from_result(encrypted: nio.MegolmEvent, result: Decrypted | Unreadable) -> RoomEvent:
    """The decrypted event, or the encrypted one with its reason."""
    if isinstance(result, Unreadable):
        setattr(encrypted, _UNREADABLE, result)
        return encrypted
    source: dict[str, Any] = {
        "type": result.type,
        "content": result.content,
        "room_id": encrypted.room_id,
        "event_id": encrypted.event_id,
        "sender": encrypted.sender,
        "origin_server_ts": encrypted.server_timestamp,
    }
    # The server can set the outer relation, and would turn a signed message into an edit of another.
    if not result.in_authenticated_room and (relation := encrypted.source["content"].get("m.relates_to")):
        result.content.setdefault("m.relates_to", relation)
    if encrypted.transaction_id:
        source["unsigned"] = {"transaction_id": encrypted.transaction_id}
    try:
        event = nio.Event.parse_decrypted_event(source) or nio.BadEvent.from_dict(source)
    except PARSER_ERRORS:
        event = nio.BadEvent.from_dict(source)
    vars(event).update(
        {_PROTECTION: result.protection},
        decrypted=True,
        verified=result.verified,
        sender_key=result.sender_key,
        session_id=encrypted.session_id,
        room_id=encrypted.room_id,
    )
    return event


def refuse_if_plain(event: Any) -> Any:
    """For an authenticated room, where a message in the clear is one that anyone could have made."""
    source = getattr(event, "source", None)
    if (
        not isinstance(source, dict)
        or ("state_key" in source and not isinstance(event, _MESSAGES))
        or isinstance(event, nio.MegolmEvent | nio.RedactionEvent | nio.RedactedEvent)
        or protection_of(event) is not Protection.NONE
    ):
        return event
    refused = nio.UnknownBadEvent(source)
    setattr(refused, _UNREADABLE, Unreadable.UNSIGNED)
    return refused


def from_notice(notice: dict[str, Any]) -> nio.ToDeviceEvent:
    sender, content = notice["sender"], notice["content"]
    if notice["type"] == "m.dummy":
        return nio.DummyEvent(notice, sender, notice["sender_key"], notice["sender_device"])
    if notice["type"] == "m.room_key_request":
        event: nio.ToDeviceEvent = nio.BaseRoomKeyRequest.parse_event(notice)
        return event
    kind = nio.RoomKeyEvent if notice["type"] == "m.room_key" else nio.ForwardedRoomKeyEvent
    return kind(notice, sender, notice["sender_key"], content["room_id"], content["session_id"], content["algorithm"])


def load_body(text: bytes, room_id: str | None) -> dict[str, Any] | None:
    """Parse a response to a request about `room_id`, whose events therefore belong to that room.

    None if it is no JSON object or array.
    """

    def complete(value: dict[str, Any]) -> dict[str, Any]:
        if (
            value.get("type") == "m.room.encrypted"
            and "event_id" in value
            and dig(value, "content", "algorithm") == wire.MEGOLM
        ):
            # Optional since Matrix 1.3, but nio demands them.
            value["content"] = {"sender_key": "", "device_id": "", **value["content"]}
            if room_id:
                value["room_id"] = room_id
        return value

    try:
        body = json.loads(text, object_hook=complete)
    except (ValueError, RecursionError):
        return None
    return body if isinstance(body, dict | list) else None  # type: ignore[return-value]


def parse_sync(body: dict[str, Any]) -> nio.SyncResponse | nio.ErrorResponse:
    """One event that nio chokes on must not cost the rest of the sync, again and again."""
    try:
        response: nio.SyncResponse | nio.ErrorResponse = nio.SyncResponse.from_dict(body)
        if isinstance(response, nio.SyncResponse) or not isinstance(dig(body, "next_batch"), str):
            return response
    except PARSER_ERRORS:
        if not isinstance(dig(body, "next_batch"), str):
            return nio.SyncError("malformed sync response")
    parsable: nio.SyncResponse = nio.SyncResponse.from_dict(_parsable(body, (), body["next_batch"]))
    return parsable


def _parsable(value: dict[str, Any], path: tuple[str, ...], token: str) -> dict[str, Any]:
    """The parts of `value`, which lies at `path` in a sync, that nio can parse."""

    def parses(key: str, part: Any) -> bool:
        for parent in reversed((*path, key)):
            part = {parent: part}
        try:
            return isinstance(nio.SyncResponse.from_dict({**part, "next_batch": token}), nio.SyncResponse)
        except PARSER_ERRORS:
            return False

    kept = {}
    for key, part in value.items():
        if not parses(key, part):
            if isinstance(part, dict):
                part = _parsable(part, (*path, key), token)
            elif isinstance(part, list):
                part = [item for item in part if parses(key, [item])]
            if not parses(key, part):
                logger.warning("Skipping a part of a sync that nio cannot parse: %r", (*path, key))
                continue
        kept[key] = part
    return kept


def body_of(response: nio.SyncResponse) -> dict[str, Any]:
    """Rebuild what the machine needs from a response that the application parsed itself."""

    def sources(events: list[Any]) -> dict[str, Any]:
        return {"events": [event.source for event in events if event]}

    def rooms(section: dict[str, nio.RoomInfo]) -> dict[str, Any]:
        return {
            room_id: {
                "state": sources(info.state),
                "timeline": {**sources(info.timeline.events), "limited": info.timeline.limited},
            }
            for room_id, info in section.items()
        }

    return {
        "next_batch": response.next_batch,
        "to_device": sources(response.to_device_events),
        "device_lists": {"changed": response.device_list.changed, "left": response.device_list.left},
        "rooms": {"join": rooms(response.rooms.join), "leave": rooms(response.rooms.leave)},
    }
