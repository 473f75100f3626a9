"""A small homeserver in memory, for sizes that take too long to set up on Synapse. `stub.py` starts it.

It relays keys, to-device events and room events, checks nothing, and has no pqmatrix module. An access token
is a user id and a device id with a comma between them. A sync never waits, and ignores its filter.
"""

import sys
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import msgspec
from aiohttp import web

from .synapse_shapes import Json, event, joined_room

_CLIENT = "/_matrix/client/{version}"
_MAX_REQUEST_BYTES = 2**30


@dataclass
class _Device:
    keys: Json | None = None
    one_time: dict[str, Json] = field(default_factory=lambda: defaultdict(dict))
    fallback: dict[str, Json] = field(default_factory=dict)
    # To-device events with their positions, until a sync acknowledges them.
    mail: list[tuple[int, Json]] = field(default_factory=list)


@dataclass
class _Room:
    members: dict[str, Json]
    # Each with its position.
    events: list[tuple[int, Json]]


@dataclass(frozen=True)
class _Call:
    user_id: str
    device: _Device
    device_id: str
    # The parts of the path and of the query, by name.
    arguments: dict[str, str]
    body: Json


class _Server:
    def __init__(self) -> None:
        self._position = 0
        self._devices: dict[str, dict[str, _Device]] = defaultdict(lambda: defaultdict(_Device))
        # Users who never sync, so their to-device events are counted and dropped.
        self._offline: set[str] = set()
        self._rooms: dict[str, _Room] = {}
        # The rooms of a user's first sync, already encoded.
        self._prepared: dict[str, msgspec.Raw] = {}
        self._to_device_events = 0
        self._unanswered: set[str] = set()

    def application(self) -> web.Application:
        routes: list[tuple[str, str, Callable[[_Call], object]]] = [
            ("GET", "/sync", self._sync),
            ("POST", "/keys/upload", self._upload),
            ("POST", "/keys/query", self._query),
            ("POST", "/keys/claim", self._claim),
            ("PUT", "/sendToDevice/{type}/{transaction}", self._send_to_device),
            ("PUT", "/rooms/{room}/send/{type}/{transaction}", self._send),
            ("GET", "/rooms/{room}/state", self._state),
            ("GET", "/rooms/{room}/messages", self._messages),
            ("GET", "/rooms/{room}/joined_members", self._joined_members),
        ]
        application = web.Application(client_max_size=_MAX_REQUEST_BYTES)
        add = application.router.add_route
        for method, path, answer in routes:
            add(method, _CLIENT + path, self._handler(answer))
        add("GET", _CLIENT + "/user/{user}/account_data/{type}", _missing("M_NOT_FOUND"))
        add("*", "/_matrix/org.pqmatrix/{rest:.*}", _missing("M_UNRECOGNIZED"))
        add("GET", "/stub/counters", self._counters)
        add("PUT", "/stub/offline", self._add_offline)
        add("PUT", "/stub/rooms/{room}", self._add_room)
        add("PUT", "/stub/first_sync/{user}", self._prepare_first_sync)
        add("*", "/{rest:.*}", self._unknown)
        return application

    def _handler(self, answer: Callable[[_Call], object]) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def handle(request: web.Request) -> web.Response:
            token = request.query.get("access_token") or request.headers["Authorization"].removeprefix("Bearer ")
            user_id, device_id = token.split(",")
            body = msgspec.json.decode(await request.read() or b"{}")
            arguments = {**request.query, **request.match_info}
            try:
                return _json(answer(_Call(user_id, self._devices[user_id][device_id], device_id, arguments, body)))
            except KeyError:  # Such as the state of a room that exists only in a prepared sync.
                return await self._unknown(request)

        return handle

    # The client API.

    def _sync(self, call: _Call) -> Json:
        since, device = int(call.arguments.get("since", "s0")[1:]), call.device
        device.mail = [(position, mail) for position, mail in device.mail if position > since]
        answer: Json = {
            "next_batch": f"s{self._advance()}",
            "device_one_time_keys_count": self._counts(call),
            "device_unused_fallback_key_types": list(device.fallback),
        }
        if device.mail:
            answer["to_device"] = {"events": [mail for _, mail in device.mail]}
        if rooms := (None if since else self._prepared.get(call.user_id)) or self._room_news(call.user_id, since):
            answer["rooms"] = {"join": rooms}
        return answer

    def _room_news(self, user_id: str, since: int) -> Json:
        return {
            room_id: joined_room(events, f"s{since}", is_first=room.events[0][0] > since)
            for room_id, room in self._rooms.items()
            if user_id in room.members and (events := [new for position, new in room.events if position > since])
        }

    def _upload(self, call: _Call) -> Json:
        device = call.device
        device.keys = call.body.get("device_keys", device.keys)
        for name, key in call.body.get("one_time_keys", {}).items():
            device.one_time[name.partition(":")[0]][name] = key
        for name, key in call.body.get("fallback_keys", {}).items():
            device.fallback[name.partition(":")[0]] = {name: key}
        return {"one_time_key_counts": self._counts(call)}

    def _counts(self, call: _Call) -> dict[str, int]:
        return {"signed_curve25519": 0} | {algorithm: len(pool) for algorithm, pool in call.device.one_time.items()}

    def _query(self, call: _Call) -> Json:
        keys = {
            user_id: {device_id: device.keys for device_id, device in self._devices[user_id].items() if device.keys}
            for user_id in call.body["device_keys"]
        }
        return {"device_keys": keys, "failures": {}}

    def _claim(self, call: _Call) -> Json:
        keys: Json = defaultdict(dict)
        for user_id, wanted in call.body["one_time_keys"].items():
            for device_id, algorithm in wanted.items():
                device = self._devices[user_id][device_id]
                if pool := device.one_time.get(algorithm):
                    keys[user_id][device_id] = dict([pool.popitem()])
                elif algorithm in device.fallback:
                    keys[user_id][device_id] = device.fallback[algorithm]
        return {"one_time_keys": keys, "failures": {}}

    def _send_to_device(self, call: _Call) -> Json:
        position = self._advance()
        for user_id, contents in call.body["messages"].items():
            self._to_device_events += len(contents)
            if user_id not in self._offline:
                for device_id, content in contents.items():
                    mail = {"content": content, "sender": call.user_id, "type": call.arguments["type"]}
                    self._devices[user_id][device_id].mail.append((position, mail))
        return {}

    def _send(self, call: _Call) -> Json:
        sent = event(call.user_id, call.arguments["type"], call.body)
        self._rooms[call.arguments["room"]].events.append((self._advance(), sent))
        return {"event_id": sent["event_id"]}

    def _state(self, call: _Call) -> list[Json]:
        return [state for _, state in self._rooms[call.arguments["room"]].events if "state_key" in state]

    def _messages(self, call: _Call) -> Json:
        """Forwards only. A client asks whether a room's state has changed since a token."""
        start, types = call.arguments["from"], msgspec.json.decode(call.arguments.get("filter", "{}")).get("types")
        later = (new for position, new in self._rooms[call.arguments["room"]].events if position > int(start[1:]))
        return {"start": start, "chunk": [new for new in later if types is None or new["type"] in types]}

    def _joined_members(self, call: _Call) -> Json:
        return {"joined": self._rooms[call.arguments["room"]].members}

    def _advance(self) -> int:
        self._position += 1
        return self._position

    async def _unknown(self, request: web.Request) -> web.Response:
        self._unanswered.add(f"{request.method} {request.path}")
        return await _missing("M_UNRECOGNIZED")(request)

    # What a suite sets up and reads.

    async def _counters(self, _: web.Request) -> web.Response:
        return _json({"to_device_events": self._to_device_events, "unanswered": sorted(self._unanswered)})

    async def _add_offline(self, request: web.Request) -> web.Response:
        self._offline.update(await request.json())
        return _json({})

    async def _add_room(self, request: web.Request) -> web.Response:
        events, position = await request.json(), self._advance()
        members = {
            state["state_key"]: {"display_name": state["content"]["displayname"], "avatar_url": None}
            for state in events
            if state["type"] == "m.room.member"
        }
        self._rooms[request.match_info["room"]] = _Room(members, [(position, state) for state in events])
        return _json({})

    async def _prepare_first_sync(self, request: web.Request) -> web.Response:
        self._prepared[request.match_info["user"]] = msgspec.Raw(await request.read())
        return _json({})


def _json(answer: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(answer), status=status, content_type="application/json")


def _missing(errcode: str) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handle(_: web.Request) -> web.Response:
        return _json({"errcode": errcode, "error": "Not found"}, 404)

    return handle


if __name__ == "__main__":
    web.run_app(_Server().application(), host="127.0.0.1", port=int(sys.argv[1]), access_log=None, print=None)
