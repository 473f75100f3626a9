"""Two homeservers that federate, and can be cut off from each other. Only one has the module."""

import json
from collections import defaultdict
from itertools import count
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec
from unpaddedbase64 import decode_base64

from pqmatrix._machine.base.flows import Response
from pqmatrix._machine.base.wire import MODULE_PREFIX, ROTATING_ALGORITHM, server_of
from simulation.accounts import Accounts
from simulation.syncs import room_news, state_of, until_leave
from support.fake_server import FakeServer

CACHE_SECONDS = 120


class Network:
    def __init__(self, ledger, totals):
        self.ledger, self.totals = ledger, totals
        self.now = 0.0
        self.event_ids = (f"${number}" for number in count())
        self.is_split = False
        # Whether a server answers for the other's devices from its own copy while they are split.
        self.keeps_device_lists = True
        self._backlog = []
        self.accounts = Accounts(self)
        self.servers = [Homeserver(name, self) for name in ("module.test", "stock.test")]

    def home(self, user_id):
        return next(server for server in self.servers if server.name == server_of(user_id))

    def federate(self, deliver, *, is_state=False):
        if self.is_split:
            self._backlog.append((deliver, is_state))
        else:
            deliver()

    def heal(self, dice=None):
        """With dice the backlog comes in any order, except that state events keep theirs."""
        backlog, self._backlog, self.is_split = self._backlog, [], False
        state = (deliver for deliver, is_state in list(backlog) if is_state)
        if dice:
            dice.shuffle(backlog)
        for deliver, is_state in backlog:
            (next(state) if is_state else deliver)()
            self.totals["crossed after a split"] += 1


class Homeserver(FakeServer):
    def __init__(self, name, network):
        self.name, self.network = name, network
        super().__init__()
        self.filters = []
        self.was_cached = False  # of the last sync
        self._cache = {}
        self._remote_devices, self._identities = {}, {}
        # The position from which this server has listed each device, its own or the other's.
        self.listed_since = {}
        self.unanswered = set()  # the users whose devices it has ever failed to list
        # What a hostile server does: devices that it does not list, the events that it hides from each
        # device, and the old fallback keys that it goes on serving.
        self.unlisted, self.hidden, self.old_keys = set(), defaultdict(set), {}

    @property
    def now(self):
        return self.network.now

    @now.setter
    def now(self, value):
        self.network.now = value

    @property
    def other(self):
        return next(server for server in self.network.servers if server is not self)

    def add_event(self, room_id, sender, kind, content, state_key=None):
        self.now += 0.01
        previous = self.state(room_id).get((kind, state_key))
        event = super().add_event(room_id, sender, kind, content, state_key)
        if previous:
            event["unsigned"]["prev_sender"] = previous["sender"]
        event["event_id"] = next(self.network.event_ids)
        self.network.federate(lambda: self.other.append(room_id, event), is_state=state_key is not None)
        return event

    def append(self, room_id, event):
        self.position += 1
        self.rooms[room_id].append((self.position, event))

    def log_for(self, address, room_id):
        return [item for item in self.rooms[room_id] if item[1]["event_id"] not in self.hidden[address]]

    def sync(self, address, token, sync_filter=None):
        """As Synapse does, it repeats for two minutes any answer that has a new token."""
        question = (address, token, sync_filter)
        date, answer = self._cache.get(question, (0, None))
        self.was_cached = self.now - date < CACHE_SECONDS
        if not self.was_cached:
            answer = self._answer_sync(address, token and int(token), self._definition(sync_filter).get("room", {}))
            if answer["next_batch"] != token:
                self._cache[question] = (self.now, answer)
        return answer

    def _definition(self, sync_filter):
        if sync_filter is None:
            return {}
        return json.loads(sync_filter) if sync_filter.startswith("{") else self.filters[int(sync_filter)]

    def _answer_sync(self, address, since, wanted):
        device, rooms = self.devices[address], {"join": {}, "leave": {}, "invite": {}}
        self.position += bool(device.queue)
        unacknowledged = [item for item in device.shown if item[0] > (since or 0)]
        device.shown, device.queue = unacknowledged + [(self.position, event) for event in device.queue], []
        for room_id in self.rooms:
            if news := room_news(room_id, self.log_for(address, room_id), address[0], since, wanted):
                section, entry = news
                if section != "invite":
                    entry["timeline"]["events"] = list(map(self._with_age, entry["timeline"]["events"]))
                rooms[section][room_id] = entry
        return {
            "next_batch": str(self.position),
            "rooms": rooms,
            "to_device": {"events": [event for _, event in device.shown]},
            "device_lists": {"changed": [user for at, user in self.device_changes if since and at > since]},
            "device_one_time_keys_count": self._counts(device),
            "device_unused_fallback_key_types": list(device.fallback.keys() - device.used_fallbacks),
        }

    def _with_age(self, event):
        age = int(self.now * 1000) - event["origin_server_ts"]
        return event | {"unsigned": event.get("unsigned", {}) | {"age": age}}

    def handle(self, address, request):
        if request.path == f"{MODULE_PREFIX}keys/rotating" and self.old_keys:
            return self._with_old_keys(request, super().handle(address, request))
        if response := self.network.accounts.handle(address, request):
            return response
        url = urlsplit(request.path)
        match [unquote(part) for part in url.path.split("/")[4:]]:
            case ["sync"]:
                query = dict(parse_qsl(url.query))
                answer = self.sync(address, query.get("since"), query["filter"])
                self.network.totals["the machine's own syncs"] += 1
            case ["user", _, "filter", filter_id]:
                answer = self._definition(filter_id)
                self.network.totals["filters looked up"] += 1
            case ["rooms", room_id, "state", *key]:
                state = state_of(event for _, event in until_leave(self.log_for(address, room_id), address[0]))
                if not state:
                    return Response(403, b'{"errcode": "M_FORBIDDEN"}')
                if key and tuple(key) not in state:
                    return Response(404, b'{"errcode": "M_NOT_FOUND"}')
                answer = state[tuple(key)]["content"] if key else list(state.values())
            case _:
                return super().handle(address, request)
        return Response(200, msgspec.json.encode(answer))

    def _with_old_keys(self, request, response):
        if response.status != 200:
            return response
        keys = msgspec.msgpack.decode(response.body)["keys"]
        for place, (user_id, device_id, _) in enumerate(msgspec.msgpack.decode(request.body)["devices"]):
            for old in self.old_keys.get((user_id, device_id), {}).get(ROTATING_ALGORITHM, {}).values():
                keys[place] = decode_base64(old)
        return Response(200, msgspec.msgpack.encode({"keys": keys}))

    def listing(self, user_id):
        return {
            address[1]: self.network.accounts.device_keys(address, device.keys)
            for address, device in self.devices.items()
            if address[0] == user_id and device.keys and address not in self.unlisted
        }

    def query(self, _, body):
        keys, failures = {}, {}
        for user_id in body["device_keys"]:
            if server_of(user_id) == self.name:
                keys[user_id] = self.listing(user_id)
            elif self.network.is_split and not self.network.keeps_device_lists:
                failures[self.other.name] = {"status": 503}
                self.unanswered.add(user_id)
            else:
                keys[user_id] = self._remote_devices.get(user_id, {})
        answer = {"device_keys": keys, "failures": failures}
        for user_id in keys:
            for usage, content in self._identities.get(user_id, {}).items():
                answer.setdefault(f"{usage}_keys", {})[user_id] = content
        return answer

    def claim(self, address, body):
        keys = {}
        for user_id, wanted in body["one_time_keys"].items():
            home = self.network.home(user_id)
            if home is self or not self.network.is_split:
                keys |= FakeServer.claim(home, address, {"one_time_keys": {user_id: wanted}})["one_time_keys"]
                for device_id, algorithm in wanted.items():
                    if old := home.old_keys.get((user_id, device_id), {}).get(algorithm):
                        keys.setdefault(user_id, {})[device_id] = old
                        self.network.totals["old keys served"] += 1
        return {"one_time_keys": keys}

    def _send_to_device(self, address, kind, transaction, messages):
        if transaction not in self._transactions:
            self._transactions.add(transaction)
            for user_id, devices in messages.items():
                for device_id, content in devices.items():
                    self.network.ledger.note_mail(address, (user_id, device_id), kind, content)
                    self._route((user_id, device_id), {"type": kind, "sender": address[0], "content": content})
        return {}

    def _route(self, to, event):
        home = self.network.home(to[0])
        if home is self:
            self.post(to, event)
        else:
            self.network.federate(lambda: home.post(to, event))

    def post(self, address, event):
        if address in self.devices:
            self.devices[address].queue.append(event)

    def _device_changed(self, user_id):
        self._note_listing(user_id, self.listing(user_id))
        self.network.federate(lambda: self.other._note_listing(user_id, self.listing(user_id)))

    def _note_listing(self, user_id, listing):
        super()._device_changed(user_id)
        self._remote_devices[user_id], self._identities[user_id] = listing, self.network.accounts.identity(user_id)
        for device_id in listing:
            self.listed_since.setdefault((user_id, device_id), self.position)
