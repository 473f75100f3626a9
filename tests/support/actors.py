"""Devices on a FakeServer."""

import json
from collections import Counter
from dataclasses import replace

import vodozemac
from canonicaljson import encode_canonical_json
from unpaddedbase64 import decode_base64

from pqmatrix._machine import Machine
from pqmatrix._machine.parts import Parts
from pqmatrix_loadtest.bench.driver import Driver
from support.fake_server import copy_database
from support.insider import Insider
from support.reference import protobuf


class Crash(BaseException):
    pass


class Actor(Driver, Insider):
    """A driver that keeps a record, and lets a test interfere."""

    def __init__(self, server, user_id, device_id, settings=None, *, skew=0.0):
        super().__init__(server, user_id, device_id, settings, skew=skew)
        self.reads, self.results = Counter(), {}
        self.requests = []
        self.before_request = lambda request: None  # may return a response in the server's place
        self.after_request = lambda request: None

    def __repr__(self):
        return "/".join(self.address)

    def exchange(self, request):
        assert not self.database.connection.in_transaction
        self.requests.append(request)
        response = self.before_request(request) or super().exchange(request)
        return self.after_request(request) or response

    def receive(self):
        read = super().receive()
        self.reads.update(read.keys())
        self.results |= read
        return read

    def restart(self):
        """Only the store survives."""
        self.database.connection.rollback()
        self.machine = Machine(Parts(replace(self.parts.context)))

    def back_up(self):
        return copy_database(self.database.connection), self.reads.copy(), self.server.position

    def restore(self, backup):
        backup[0].backup(self.database.connection)
        self.reads = backup[1].copy()
        self.restart()

    def count(self, table):
        return self.database.value(f"SELECT count(*) FROM {table}")


class ClassicalActor:
    """A device without pqmatrix. It only collects the Megolm keys that it is sent."""

    def __init__(self, server, user_id, device_id):
        self.server, self.address, self.user_id = server, (user_id, device_id), user_id
        self._account, self.keys, self._since = vodozemac.Account(), {}, None
        self.session_keys = {}  # as they came, by session id
        self._account.generate_fallback_key()
        [fallback] = self._account.fallback_key.values()
        keys = {f"ed25519:{device_id}": self._account.ed25519_key.to_base64()}
        keys[f"curve25519:{device_id}"] = self._account.curve25519_key.to_base64()
        server.upload(
            self.address,
            {
                "device_keys": self._signed({"user_id": user_id, "device_id": device_id, "keys": keys}),
                "fallback_keys": {"signed_curve25519:a": self._signed({"key": fallback.to_base64()})},
            },
        )

    def _signed(self, content):
        signature = self._account.sign(encode_canonical_json(content)).to_base64()
        return {**content, "signatures": {self.user_id: {f"ed25519:{self.address[1]}": signature}}}

    def sync(self):
        body = self.server.sync(self.address, self._since)
        self._since = body["next_batch"]
        for event in body["to_device"]["events"]:
            if event["type"] == "m.room.encrypted":
                [message] = event["content"]["ciphertext"].values()
                # It never answers, so each message is a pre-key message that its fallback key opens afresh.
                sender_key = vodozemac.Curve25519PublicKey.from_base64(event["content"]["sender_key"])
                _, text = self._account.create_inbound_session(
                    sender_key, vodozemac.PreKeyMessage.from_base64(message["body"])
                )
                content = json.loads(text)["content"]
                if "session_key" not in content:
                    continue  # the offer of a bundle
                index = int.from_bytes(decode_base64(content["session_key"])[1:5])
                self.session_keys.setdefault(content["session_id"], content["session_key"])
                self.keys[content["session_id"]] = min(index, self.keys.get(content["session_id"], index))

    def can_read(self, event):
        index = protobuf(decode_base64(event["content"]["ciphertext"])[1:-72]).get(1, 0)
        return self.keys.get(event["content"]["session_id"], index + 1) <= index
