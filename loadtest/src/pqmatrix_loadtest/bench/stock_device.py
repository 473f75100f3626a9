"""The classical baseline: Olm and Megolm from vodozemac, with the messages that nio sends.

nio itself commits once for each device and checks JSON schemas, which would hide the protocol's cost. This
keeps its sessions in memory, as nio does, but saves them in one commit for each operation.
"""

import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import vodozemac
from canonicaljson import encode_canonical_json
from unpaddedbase64 import decode_base64, encode_base64

from pqmatrix._machine.http import Request, batches, client_path
from pqmatrix._machine.wire import MEGOLM, OLM, OLM_KEY_ALGORITHM

from .fake_server import Json
from .measure import stored_bytes
from .network import DEVICE_ID, Network

_SIGNING, _IDENTITY = f"ed25519:{DEVICE_ID}", f"curve25519:{DEVICE_ID}"
_POOL = 50
_Picklable = vodozemac.Account | vodozemac.Session | vodozemac.InboundGroupSession


class StockDevice:
    def __init__(self, network: Network, user_id: str, path: Path | None) -> None:
        self.user_id = user_id
        self._network = network
        self._account = vodozemac.Account()
        self._ed25519 = self._account.ed25519_key.to_base64()
        self._curve25519 = self._account.curve25519_key.to_base64()
        self._pickle_key = os.urandom(32)
        self._since: str | None = None
        # Each user has one device, so peers go by user id.
        self._peers: dict[str, dict[str, str]] = {}
        self._sessions: dict[str, list[vodozemac.Session]] = defaultdict(list)
        self._members: dict[str, set[str]] = defaultdict(set)
        self._outbound: dict[str, tuple[vodozemac.GroupSession, set[str]]] = {}
        self._inbound: dict[str, vodozemac.InboundGroupSession] = {}
        self._store = sqlite3.connect(path or ":memory:")
        self._store.executescript(
            """PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
               CREATE TABLE state (name TEXT PRIMARY KEY, value TEXT)"""
        )

    def publish(self) -> None:
        keys = {_IDENTITY: self._curve25519, _SIGNING: self._ed25519}
        identity = {"user_id": self.user_id, "device_id": DEVICE_ID, "algorithms": [OLM, MEGOLM], "keys": keys}
        self._call("POST", "keys", "upload", body={"device_keys": self._signed(identity)})
        self.publish_prekeys(_POOL)

    def publish_prekeys(self, count: int) -> None:
        self._account.generate_one_time_keys(count)
        keys = {
            f"{OLM_KEY_ALGORITHM}:{name}": self._signed({"key": key.to_base64()})
            for name, key in self._account.one_time_keys.items()
        }
        self._account.mark_keys_as_published()
        self._save("account", self._account)
        self._store.commit()
        self._call("POST", "keys", "upload", body={"one_time_keys": keys})

    def contact(self, user_ids: Sequence[str]) -> None:
        self._send(user_ids, "m.dummy", {})

    def share(self, room_id: str) -> None:
        readers = self._members[room_id] - {self.user_id}
        if room_id not in self._outbound or not self._outbound[room_id][1] <= readers:
            session = vodozemac.GroupSession()
            self._outbound[room_id] = session, set()
            self._add_room_key(session.session_key)
        session, holders = self._outbound[room_id]
        if missing := sorted(readers - holders):
            key = {"session_id": session.session_id, "session_key": session.session_key.to_base64()}
            self._send(missing, "m.room_key", {"algorithm": MEGOLM, "room_id": room_id, **key})
            holders.update(missing)

    def rotate(self, room_id: str) -> None:
        self._outbound.pop(room_id, None)
        self.share(room_id)

    def say(self, room_id: str) -> Json:
        self.share(room_id)
        session, _ = self._outbound[room_id]
        plaintext = msgspec.json.encode({"type": "m.room.message", "content": {"body": "hello"}, "room_id": room_id})
        content = {"algorithm": MEGOLM, "sender_key": self._curve25519, "device_id": DEVICE_ID}
        content |= {"session_id": session.session_id, "ciphertext": session.encrypt(plaintext).to_base64()}
        return self._network.server.add_event(room_id, self.user_id, "m.room.encrypted", content)

    def receive(self) -> dict[str, Any]:
        body = self._network.sync(self.user_id, self._since)
        self._since = body["next_batch"]
        for event in body["to_device"]["events"]:
            payload = msgspec.json.decode(self._decrypt(event["sender"], event["content"]))
            if payload["type"] == "m.room_key":
                self._add_room_key(vodozemac.SessionKey(payload["content"]["session_key"]))
        read = {}
        for room_id, room in body["rooms"]["join"].items():
            members = self._members[room_id]
            for event in room["state"]["events"] + room["timeline"]["events"]:
                content = event["content"]
                if event["type"] == "m.room.member":
                    (members.add if content["membership"] == "join" else members.discard)(event["state_key"])
                elif key := self._inbound.get(content.get("session_id")):
                    message = vodozemac.MegolmMessage.from_base64(content["ciphertext"])
                    if message.message_index() >= key.first_known_index:
                        read[event["event_id"]] = key.decrypt(message)
        self._put("sync_token", body["next_batch"])
        self._store.commit()
        return read

    def stored_bytes(self) -> int:
        return stored_bytes(self._store)

    def close(self) -> None:
        self._store.close()

    def _send(self, user_ids: Sequence[str], kind: str, content: Json) -> None:
        self._query([user_id for user_id in user_ids if user_id not in self._peers])
        self._claim([user_id for user_id in user_ids if not self._sessions[user_id]])
        messages = [(user_id, {DEVICE_ID: self._encrypt(user_id, kind, content)}) for user_id in user_ids]
        self._store.commit()
        for batch in batches(messages):
            self._call("PUT", "sendToDevice", "m.room.encrypted", os.urandom(8).hex(), body={"messages": dict(batch)})

    def _query(self, user_ids: Sequence[str]) -> None:
        for user_id, device in self._ask("query", "device_keys", user_ids, []):
            _verify(device, user_id, device["keys"][_SIGNING])
            self._peers[user_id] = device["keys"]
            self._put(user_id, msgspec.json.encode(device["keys"]).decode())

    def _claim(self, user_ids: Sequence[str]) -> None:
        for user_id, claimed in self._ask("claim", "one_time_keys", user_ids, {DEVICE_ID: OLM_KEY_ALGORITHM}):
            [key], peer = claimed.values(), self._peers[user_id]
            _verify(key, user_id, peer[_SIGNING])
            keys = map(vodozemac.Curve25519PublicKey.from_base64, (peer[_IDENTITY], key["key"]))
            self._sessions[user_id].append(self._account.create_outbound_session(*keys))

    def _ask(self, action: str, field: str, user_ids: Sequence[str], wanted: object) -> Iterable[tuple[str, Json]]:
        if not user_ids:
            return []
        answer = self._call("POST", "keys", action, body={field: dict.fromkeys(user_ids, wanted)})
        return [(user_id, answer[field][user_id][DEVICE_ID]) for user_id in user_ids]

    def _encrypt(self, user_id: str, kind: str, content: Json) -> Json:
        peer, session = self._peers[user_id], self._sessions[user_id][-1]
        payload = {
            "sender": self.user_id,
            "sender_device": DEVICE_ID,
            "keys": {"ed25519": self._ed25519},
            "recipient": user_id,
            "recipient_keys": {"ed25519": peer[_SIGNING]},
            "type": kind,
            "content": content,
        }
        message_type, body = session.encrypt(msgspec.json.encode(payload)).to_parts()
        self._save(session.session_id, session)
        ciphertext = {peer[_IDENTITY]: {"type": message_type, "body": encode_base64(body)}}
        return {"algorithm": OLM, "sender_key": self._curve25519, "ciphertext": ciphertext}

    def _decrypt(self, sender: str, content: Json) -> bytes:
        ours, sessions = content["ciphertext"][self._curve25519], self._sessions[sender]
        message = vodozemac.AnyOlmMessage.from_parts(ours["type"], decode_base64(ours["body"]))
        if (first := message.to_pre_key()) and not (sessions and sessions[-1].session_matches(first)):
            sender_key = vodozemac.Curve25519PublicKey.from_base64(content["sender_key"])
            session, plaintext = self._account.create_inbound_session(sender_key, first)
            sessions.append(session)
            self._save("account", self._account)
        else:
            plaintext = sessions[-1].decrypt(message)
        self._save(sessions[-1].session_id, sessions[-1])
        return plaintext

    def _add_room_key(self, key: vodozemac.SessionKey) -> None:
        session = vodozemac.InboundGroupSession(key)
        self._inbound[session.session_id] = session
        self._save(session.session_id, session)

    def _signed(self, content: Json) -> Json:
        signature = self._account.sign(encode_canonical_json(content)).to_base64()
        return {**content, "signatures": {self.user_id: {_SIGNING: signature}}}

    def _save(self, name: str, state: _Picklable) -> None:
        self._put(name, state.pickle(self._pickle_key))

    def _put(self, name: str, value: str) -> None:
        self._store.execute("REPLACE INTO state VALUES (?, ?)", (name, value))

    def _call(self, method: str, *path: str, body: Json) -> Json:
        response = self._network.exchange(self.user_id, Request(method, client_path(*path), msgspec.json.encode(body)))
        return msgspec.json.decode(response.body, type=Json)


def _verify(signed: Json, user_id: str, ed25519: str) -> None:
    signature = vodozemac.Ed25519Signature.from_base64(signed.pop("signatures")[user_id][_SIGNING])
    vodozemac.Ed25519PublicKey.from_base64(ed25519).verify_signature(encode_canonical_json(signed), signature)
