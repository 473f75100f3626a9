"""The classical baseline: a lean stock Matrix client, without I/O.

nio itself commits once for each device, checks JSON schemas and forgets its outbound sessions, which would hide
the protocol's cost. This keeps its sessions in memory, as nio does, but saves them in one commit for each operation.
"""

import os
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import vodozemac

from pqmatrix._machine.base import limits
from pqmatrix._machine.base.flows import Flow, batches, call, client_path
from pqmatrix._machine.base.wire import MEGOLM, OLM_KEY_ALGORITHM

from .driving import Json, rooms_of
from .stock_olm import Peer, StockOlm


class _Outbound(NamedTuple):
    session: vodozemac.GroupSession
    created: float
    holders: set[Peer]


class StockClient:
    def __init__(self, user_id: str, device_id: str, path: Path | None, clock: Callable[[], float]) -> None:
        self.store = sqlite3.connect(path or ":memory:")
        self.store.executescript(
            """PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
               CREATE TABLE state (name TEXT PRIMARY KEY, value TEXT)"""
        )
        self._olm = StockOlm(user_id, device_id, self.store)
        self._clock = clock
        self._has_published = False
        self._devices: dict[str, list[Peer]] = {}
        # The users whose devices have changed since the last query began.
        self._changed: set[str] = set()
        self._members: dict[str, set[str]] = defaultdict(set)
        self._outbound: dict[str, _Outbound] = {}
        self._inbound: dict[str, vodozemac.InboundGroupSession] = {}

    def account_pickle(self) -> tuple[str, bytes]:
        return self._olm.account_pickle()

    def room_ids(self) -> set[str]:
        return set(self._members)

    def publish(self, count: int = limits.OLM_POOL, *, fallback: bool = False) -> Flow[None]:
        body = self._olm.new_prekeys(count, fallback=fallback)
        self.store.commit()
        if not self._has_published:
            body["device_keys"] = self._olm.device_keys()
        yield from call("POST", client_path("keys", "upload"), body, Json)
        self._has_published = True

    def refill(self, sync: Json) -> Flow[None]:
        missing = max(0, limits.OLM_POOL - sync.get("device_one_time_keys_count", {}).get(OLM_KEY_ALGORITHM, 0))
        fallback = OLM_KEY_ALGORITHM not in sync.get("device_unused_fallback_key_types", ())
        if missing or fallback:
            yield from self.publish(missing, fallback=fallback)

    def apply(self, sync: Json) -> None:
        for user_id in (user for users in sync.get("device_lists", {}).values() for user in users):
            self._devices.pop(user_id, None)
            self._changed.add(user_id)
        for event in sync.get("to_device", {}).get("events", ()):
            if event["type"] == "m.room.encrypted":
                payload = self._olm.decrypt(event["content"])
                if payload and payload["type"] == "m.room_key":
                    self._add_room_key(vodozemac.SessionKey(payload["content"]["session_key"]))
        for room_id, room in rooms_of(sync):
            members = self._members[room_id]
            for event in room.get("state", {}).get("events", []) + room["timeline"]["events"]:
                if event["type"] == "m.room.member":
                    (members.add if event["content"]["membership"] == "join" else members.discard)(event["state_key"])
            if self._olm.me.user_id not in members:
                del self._members[room_id]
                self.end_session(room_id)
        self._olm.put("sync_token", sync["next_batch"])
        self.store.commit()

    def read(self, events: Iterable[tuple[str, Json]]) -> dict[str, Json]:
        """The content of each event that can be read, by event id."""
        read = {}
        for _, event in events:
            if key := self._inbound.get(event["content"]["session_id"]):
                message = vodozemac.MegolmMessage.from_base64(event["content"]["ciphertext"])
                if message.message_index() >= key.first_known_index:
                    read[event["event_id"]] = msgspec.json.decode(key.decrypt(message).plaintext)["content"]
        return read

    def encrypt(self, room_id: str, content: Json) -> Flow[Json]:
        session = yield from self.share(room_id)
        plaintext = msgspec.json.encode({"type": "m.room.message", "content": content, "room_id": room_id})
        return {
            "algorithm": MEGOLM,
            "sender_key": self._olm.me.curve25519,
            "device_id": self._olm.me.device_id,
            "session_id": session.session_id,
            "ciphertext": session.encrypt(plaintext).to_base64(),
        }

    def end_session(self, room_id: str) -> None:
        self._outbound.pop(room_id, None)

    def share(self, room_id: str) -> Flow[vodozemac.GroupSession]:
        readers = yield from self.devices_of(self._members[room_id])
        outbound = self._outbound.get(room_id)
        if not (outbound and outbound.holders <= readers and self._is_fresh(outbound)):
            outbound = self._outbound[room_id] = _Outbound(vodozemac.GroupSession(), self._clock(), set())
            self._add_room_key(outbound.session.session_key)
        session = outbound.session
        if missing := sorted(readers - outbound.holders):
            key = {"session_id": session.session_id, "session_key": session.session_key.to_base64()}
            yield from self.send(missing, "m.room_key", {"algorithm": MEGOLM, "room_id": room_id, **key})
            outbound.holders.update(missing)
        return session

    def devices_of(self, user_ids: set[str]) -> Flow[set[Peer]]:
        """Without this one. Lists are fetched when they are needed, which takes fewer requests than on each change."""
        known = {user_id: self._devices[user_id] for user_id in user_ids if user_id in self._devices}
        if stale := sorted(user_ids - known.keys()):
            self._changed.clear()
            body: Json = {"device_keys": {user_id: [] for user_id in stale}}
            answer = yield from call("POST", client_path("keys", "query"), body, Json)
            for user_id in stale:
                known[user_id] = [Peer.of(keys) for keys in answer["device_keys"].get(user_id, {}).values()]
                self._olm.put(user_id, msgspec.json.encode(known[user_id]).decode())
            self._devices |= {user_id: known[user_id] for user_id in stale if user_id not in self._changed}
        return {peer for peers in known.values() for peer in peers} - {self._olm.me}

    def send(self, peers: Sequence[Peer], kind: str, content: Json) -> Flow[None]:
        if new := [peer for peer in peers if not self._olm.has_session(peer)]:
            body = {"one_time_keys": _by_address((peer, OLM_KEY_ALGORITHM) for peer in new)}
            claimed = (yield from call("POST", client_path("keys", "claim"), body, Json))["one_time_keys"]
            for peer in new:
                for prekey in claimed.get(peer.user_id, {}).get(peer.device_id, {}).values():
                    self._olm.open_session(peer, prekey)
        messages = [(peer, self._olm.encrypt(peer, kind, content)) for peer in peers if self._olm.has_session(peer)]
        self.store.commit()
        for batch in batches(messages):
            path = client_path("sendToDevice", "m.room.encrypted", os.urandom(8).hex())
            yield from call("PUT", path, {"messages": _by_address(batch)}, Json)

    def _is_fresh(self, outbound: _Outbound) -> bool:
        age = (self._clock() - outbound.created) * limits.SECOND
        return outbound.session.message_index < limits.ROTATION_MESSAGES and age < limits.ROTATION_PERIOD

    def _add_room_key(self, key: vodozemac.SessionKey) -> None:
        session = vodozemac.InboundGroupSession(key)
        self._olm.save(session.session_id, self._inbound.setdefault(session.session_id, session))


def _by_address(values: Iterable[tuple[Peer, object]]) -> Json:
    nested: Json = {}
    for peer, value in values:
        nested.setdefault(peer.user_id, {})[peer.device_id] = value
    return nested
