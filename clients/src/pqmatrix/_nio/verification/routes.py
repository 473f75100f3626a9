"""The two ways by which the steps of a verification travel: to devices, or inside a room.

Steps go out unencrypted. They hold no secret, and the emoji protect them against changes. Encrypting one in a room
would give the room's key to devices that are not verified yet.
"""

import json
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import quote
from uuid import uuid4

from ..._machine import Flow, Request, RequestFailed, dig, is_name

PREFIX = "m.key.verification."
SAS = "m.sas.v1"
_KINDS = ("request", "ready", "start", "accept", "key", "mac", "done", "cancel")
_REFERENCE = "m.reference"

Content = dict[str, Any]


class Step(NamedTuple):
    """A message of a verification, as it came."""

    # The end of its type, such as "ready".
    kind: str
    sender: str
    # None for a to-device message.
    room_id: str | None
    # The transaction id, or in a room the event id of the request.
    flow_id: str
    content: Content
    # When a request says that it was made, in milliseconds.
    timestamp: object


def read_step(source: object, room_id: str | None) -> Step | None:
    """None for any event that is not a well-formed step."""
    match source:
        case {"state_key": _}:
            return None
        case {"type": str(event_type), "sender": str(sender), "content": dict(content)}:
            pass
        case _:
            return None
    if room_id is None:
        flow_id, timestamp = content.get("transaction_id"), content.get("timestamp")
    elif event_type == "m.room.message" and content.get("msgtype") == PREFIX + "request":
        event_type, flow_id, timestamp = PREFIX + "request", dig(source, "event_id"), dig(source, "origin_server_ts")
    elif dig(content, "m.relates_to", "rel_type") == _REFERENCE:
        flow_id, timestamp = dig(content, "m.relates_to", "event_id"), None
    else:
        return None
    kind = event_type.removeprefix(PREFIX)
    if event_type.startswith(PREFIX) and kind in _KINDS and is_name(sender) and is_name(flow_id):
        return Step(kind, sender, room_id, str(flow_id), content, timestamp)
    return None


@dataclass
class ToDevices:
    user_id: str
    # Every device that was asked, until one of them has answered.
    device_ids: Collection[str]
    flow_id: str = field(default_factory=lambda: uuid4().hex)
    room_id = None

    def place(self, content: Content) -> Content:
        """The content with the field that ties it to this verification."""
        return {**content, "transaction_id": self.flow_id}

    def send(self, kind: str, content: Content) -> Flow[None]:
        if self.device_ids:
            messages = {self.user_id: dict.fromkeys(self.device_ids, self.place(content))}
            yield from _put(("sendToDevice", PREFIX + kind), {"messages": messages})

    def ask(self, own_device_id: str) -> Flow[None]:
        return self.send("request", {**offer(own_device_id), "timestamp": int(time.time() * 1000)})


@dataclass
class InRoom:
    user_id: str
    room_id: str
    # For a request of ours, empty until the server has named the event.
    flow_id: str = ""

    def place(self, content: Content) -> Content:
        """The content with the field that ties it to this verification."""
        rest = {name: value for name, value in content.items() if name != "transaction_id"}
        return {**rest, "m.relates_to": {"rel_type": _REFERENCE, "event_id": self.flow_id}}

    def send(self, kind: str, content: Content) -> Flow[None]:
        yield from _put(("rooms", self.room_id, "send", PREFIX + kind), self.place(content))

    def ask(self, own_device_id: str) -> Flow[None]:
        body = f"A request to verify {self.user_id} by emoji. To answer it, use a client that can verify in a room."
        content = {**offer(own_device_id), "msgtype": PREFIX + "request", "to": self.user_id, "body": body}
        answer = yield from _put(("rooms", self.room_id, "send", "m.room.message"), content)
        try:
            self.flow_id = str(json.loads(answer)["event_id"])
        except (ValueError, TypeError, KeyError, RecursionError):
            raise RequestFailed("The server did not name the request's event") from None


Route = ToDevices | InRoom


def offer(own_device_id: str) -> Content:
    """What a request and a ready both say."""
    return {"from_device": own_device_id, "methods": [SAS]}


def offering_device(step: Step) -> str | None:
    """The device from which a request or a ready comes, if it can compare emoji."""
    match step.content:
        case {"from_device": str(device_id), "methods": list(methods)} if SAS in methods and is_name(device_id):
            return device_id
    return None


def _put(segments: tuple[str, ...], body: Content) -> Flow[bytes]:
    path = "/".join(quote(segment, safe="") for segment in (*segments, uuid4().hex))
    request = Request("PUT", f"/_matrix/client/v3/{path}", json.dumps(body).encode())
    response = yield request
    if response.status != 200:
        raise RequestFailed.of(request, response)
    return bytes(response.body)
