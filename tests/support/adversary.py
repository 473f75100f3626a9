"""An eavesdropper: all recorded traffic, plus whichever secrets a test takes from the clients' stores.

The secrets are read from the store files with the pickle key, so the product needs no back door.
"""

import hashlib
import json
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import msgspec
from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from unpaddedbase64 import decode_base64

from support import reference
from support.world import PICKLE_KEY, StockClient

FAILURES = (InvalidTag, InvalidSignature, KeyError, ValueError)
PREKEY_ALGORITHMS = ("org.pqmatrix.one_time.v1:", "org.pqmatrix.rotating.v1:")


def store_file(client):
    [path] = Path(client.store_path).glob("*.pqmatrix.db")
    return path


def open_store(client):
    """Every secret in a pqmatrix store, as JSON, by table."""
    with closing(sqlite3.connect(store_file(client))) as db:
        state = dict(db.execute("SELECT name, value FROM state"))
        locked = state["keyring"]
        key = hashlib.pbkdf2_hmac("sha256", PICKLE_KEY.encode(), locked[5:21], int.from_bytes(locked[1:5]))
        keyring = json.loads(reference.open_aead(key, reference.label("store-keyring"), locked[21:]))

        def unlock(kind, blob):
            return json.loads(
                reference.open_aead(bytes(keyring["store_key"]), reference.label(f"store-{kind}"), blob[1:])
            )

        found = {"identity": keyring["identity"], "account": unlock("account", state["account"])}
        for table, kind in {
            "prekeys": "prekey",
            "channels": "channel",
            "olm_sessions": "olm",
            "epochs": "epoch",
            "outbound": "outbound",
        }.items():
            found[table] = [unlock(kind, blob) for (blob,) in db.execute(f"SELECT secret FROM {table}") if blob]
        return found


def _open_stock_client(client):
    def unpickle(pickle):
        keys = reference.hkdf(hashlib.sha256(b"").digest(), b"Pickle", 80)
        text = (
            Cipher(algorithms.AES(keys[:32]), modes.CBC(keys[64:]))
            .decryptor()
            .update(decode_base64(pickle.decode())[:-8])
        )
        return json.loads(text[: -text[-1]])

    return {
        "account": unpickle(client.olm.account.pickle()),
        "olm_sessions": [unpickle(s.pickle()) for s in client.olm.session_store],
    }


def _secrets_under(value, names, inside=False):
    if isinstance(value, list) and len(value) == 32 and all(isinstance(byte, int) for byte in value):
        if inside:
            yield bytes(value)
    elif isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _secrets_under(item, names, inside or name in names)


class Loot:
    def __init__(self):
        self.curve, self.signing, self.kem, self.psks = set(), set(), set(), {}
        self.megolm_signing = set()

    def take_classical(self, *clients):
        """What a quantum computer gets from public keys. Call it often: ratchet keys are short-lived."""
        for client in clients:
            store = _open_stock_client(client) if isinstance(client, StockClient) else open_store(client)
            self.curve.update(
                _secrets_under(
                    store, ("x25519", "diffie_hellman_key", "private_keys", "fallback_keys", "active_ratchet")
                )
            )
            self.signing.update(_secrets_under(store["account"], ("signing_key",)))
            self.megolm_signing.update(_secrets_under(store.get("outbound"), ("signing_key",)))

    def take_kem(self, *clients):
        """The secrets of prekeys, and of the PQ ratchet's unanswered offers."""
        for store in map(open_store, clients):
            keys = [(prekey["suite"], prekey["kem"]) for prekey in store["prekeys"]]
            for ratchet in (channel["outer"] for channel in store["channels"]):
                if "OurOffer" in ratchet["pending"]:
                    keys.append((ratchet["suite"], ratchet["pending"]["OurOffer"]))
            self.kem.update((suite, b"".join(map(bytes, key["seed"]))) for suite, key in keys)

    def take_psks(self, client):
        self.psks.update((bytes(epoch["id"]), bytes(epoch["psk"])) for epoch in open_store(client)["epochs"])


def pairwise_messages(log):
    """The headers need no secret."""
    sent = [exchange for exchange in log if exchange.to_device_type == "org.pqmatrix.v1"]
    return [reference.Message(decode_base64(content["m"])) for e in sent for _, _, content in e.to_device]


def attestations(log):
    """Each with the token that uploaded it."""
    uploads = [exchange for exchange in log if exchange.path.endswith("/keys/upload")]
    return [
        (exchange.token, decode_base64(value))
        for exchange in uploads
        for name, value in exchange.request.get("fallback_keys", {}).items()
        if name.startswith("org.pqmatrix.attestation.v1:")
    ]


class Eavesdropper:
    """Tries everything in the log with the secrets that it is given."""

    def __init__(self, log, curve=(), kem=(), psks=None, *, prekeys=(), encapsulations=(), room_keys=()):
        self.oracles = reference.Oracles(curve, kem, encapsulations)
        self.psks = dict(psks or {})
        self.payloads, self.room_keys, self.bodies = [], list(room_keys), set()
        self.devices, self.prekeys, self._channels = {}, {prekey.id: prekey for prekey in prekeys}, {}
        self._wraps, self._sealed, self._bundles, events, files = [], [], [], [], {}
        for exchange in log:
            self._collect_keys(exchange)
            for _, _, content in exchange.to_device:
                with suppress(*FAILURES):
                    self._open_to_device(exchange.to_device_type, content)
            if exchange.path.endswith("/ciphertexts/upload"):
                upload = exchange.request
                self._wraps += [(upload["epoch_id"], upload["header"], wrap) for _, _, wrap in upload["wraps"]]
            elif exchange.path.endswith("/media/v3/upload") and exchange.status == 200:
                files[exchange.response["content_uri"]] = exchange.request
            elif "/send/m.room.encrypted/" in exchange.path:
                events.append(decode_base64(exchange.request["ciphertext"]))
        for epoch_id, header, wrap in self._wraps:
            with suppress(*FAILURES):
                self.psks[epoch_id] = reference.unwrap(self.oracles, epoch_id, header, wrap, self.prekeys[wrap[1:9]])
        for epoch_id, room_id, sender, sealed in self._sealed:
            with suppress(*FAILURES):
                self.room_keys.append(reference.unseal(self.psks[epoch_id], epoch_id, room_id, sender, sealed))
        for epoch_id, room_id, sender, url in self._bundles:
            with suppress(*FAILURES):
                self.room_keys += reference.open_bundle(self.psks[epoch_id], epoch_id, room_id, sender, files[url])
        for event in events:
            for key in self.room_keys:
                with suppress(*FAILURES):
                    self.bodies.add(json.loads(reference.megolm_decrypt(*key, event))["content"]["body"])

    def _collect_keys(self, exchange):
        if not exchange.path.endswith("/keys/upload"):
            return
        upload = exchange.request
        if "serial" in upload:
            prekeys = [*upload["one_time_keys"], upload["rotating_key"]]
        else:
            if "org.pqmatrix.identity" in (keys := upload.get("device_keys", {})):
                public = [keys["keys"][f"{kind}:{keys['device_id']}"] for kind in ("ed25519", "curve25519")]
                parts = map(decode_base64, [*public, keys["org.pqmatrix.identity"]])
                self.devices[exchange.token] = reference.Device.of(keys["user_id"], keys["device_id"], *parts)
            offered = upload.get("one_time_keys", {}) | upload.get("fallback_keys", {})
            prekeys = [decode_base64(key) for name, key in offered.items() if name.startswith(PREKEY_ALGORITHMS)]
        for prekey in filter(None, prekeys):
            self._add_prekey(self.devices[exchange.token], prekey)

    def _add_prekey(self, owner, data):
        prekey = reference.Prekey(owner, data)
        self.prekeys[prekey.id] = prekey

    def _open_to_device(self, event_type, content):
        if event_type == "m.room.encrypted":
            self._open_olm(content)
        elif event_type == "org.pqmatrix.v1":
            message = reference.Message(decode_base64(content["m"]))
            if message.initiator:
                self._channels[message.channel_id] = reference.Channel(
                    self.oracles, message, self.prekeys[message.key_id]
                )
            channel = self._channels[message.channel_id]
            self._use_payload(channel.ends[message.sender], msgspec.msgpack.decode(channel.decrypt(message)))

    def _use_payload(self, sender, payload):
        self.payloads.append(payload)
        match payload:
            case [1, room_id, epoch_id, sealed, _, *rest]:
                grant = rest and rest[0]
                self._sealed.append((epoch_id, room_id, sender, sealed))
            case [2, prekey, _]:
                return self._add_prekey(sender, prekey)
            case [3, epoch_id, grant]:
                pass
            case [4, epoch_id, grant, sealed, *_]:
                self._sealed.append((epoch_id, msgspec.msgpack.decode(grant[0])[1], sender, sealed))
            case [7, epoch_id, grant, url]:
                self._bundles.append((epoch_id, msgspec.msgpack.decode(grant[0])[1], sender, url))
            case _:
                return None
        return grant and self._wraps.append((epoch_id, grant[0], grant[1]))

    def _open_olm(self, content):
        """First contacts only, which is all that reading a stock room takes."""
        [(identity_key, message)] = content["ciphertext"].items()
        body = decode_base64(message["body"])
        if message["type"] == 0:
            ratchet = reference.start_stock_olm(self.oracles, decode_base64(identity_key), body)
            key = decode_base64(json.loads(ratchet.decrypt(reference.protobuf(body[1:])[4]))["content"]["session_key"])
            self.room_keys.append((key[133:165], int.from_bytes(key[1:5]), key[5:133]))
