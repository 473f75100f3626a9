"""The room endpoints, for the chat with the proxy. None of its requests reaches the server."""

from typing import Any

from ..chat import room
from ..errors import not_found, refused
from .call import Call


def _state(call: Call) -> list[dict[str, Any]]:
    return room.state(call.parts.upstream.user_id, call.client.created)


async def state(call: Call) -> Any:
    if len(call.arguments) == 1:
        return _state(call)
    wanted = (*call.arguments, "")[1:3]
    for event in _state(call):
        if (event["type"], event["state_key"]) == wanted:
            return event["content"]
    raise not_found()


async def members(call: Call) -> dict[str, Any]:
    return {"chunk": [event for event in _state(call) if event["type"] == "m.room.member"]}


async def joined_members(call: Call) -> dict[str, Any]:
    events = (await members(call))["chunk"]
    return {
        "joined": {
            e["state_key"]: {"display_name": e["content"].get("displayname"), "avatar_url": None} for e in events
        }
    }


async def no_events(call: Call) -> dict[str, Any]:
    return {"chunk": [], "start": call.request.query.get("from", "")}


async def nothing(_: Call) -> dict[str, Any]:
    return {}


async def refuse(call: Call) -> Any:
    raise not_found() if call.request.method == "GET" else refused("The chat with the proxy cannot be changed or left")
