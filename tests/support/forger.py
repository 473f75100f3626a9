"""An active quantum adversary at a test's proxy: every Ed25519 and X25519 secret, and no one's ML-DSA key.

It is the sending half of the second implementation, and never looks at a room's policy.
"""

import hashlib
import json
import os
import time
from dataclasses import dataclass

import msgspec
from cryptography.hazmat.primitives import padding
from cryptography.hazmat.primitives.asymmetric import ed25519, mldsa, mlkem, x25519
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from unpaddedbase64 import decode_base64, encode_base64

from support.adversary import Eavesdropper, Loot
from support.proxy import Exchange
from support.reference import Device, Prekey, h, hkdf, kdf, label, mac, signed_part, var

SIGNATURE = "org.pqmatrix.signature"
GROUP_ORDER = 2**252 + 27742317777372353535851937790883648493


def _public(seed):
    return ed25519.Ed25519PrivateKey.from_private_bytes(seed).public_key().public_bytes_raw()


def _sign(seed, message):
    """Ed25519 with a random nonce, so that one message has many valid signatures."""

    def scalar(seed):
        return int.from_bytes(hashlib.sha512(seed).digest()[:32], "little") & (2**254 - 8) | 2**254

    nonce = os.urandom(32)
    challenge = int.from_bytes(hashlib.sha512(_public(nonce) + _public(seed) + message).digest(), "little")
    return _public(nonce) + ((scalar(nonce) + challenge * scalar(seed)) % GROUP_ORDER).to_bytes(32, "little")


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _seal_cbc(secret, info, prefix, plaintext):
    """An Olm or Megolm message. The prefix ends with the tag of its ciphertext field."""
    keys, padder = hkdf(secret, info, 80), padding.PKCS7(128).padder()
    encryptor = Cipher(algorithms.AES(keys[:32]), modes.CBC(keys[64:])).encryptor()
    ciphertext = encryptor.update(padder.update(plaintext) + padder.finalize())
    message = prefix + _varint(len(ciphertext)) + ciphertext
    return message + mac(keys[32:64], message)[:8]


def _once(key, plaintext):
    return AESGCM(key).encrypt(bytes(12), plaintext, None)


def _now():
    return int(time.time() * 1000)


@dataclass
class Session:
    id: bytes
    index: int
    ratchet: bytes


class Forger:
    def __init__(self, world, *victims):
        self.world, self.victims, self.loot = world, victims, Loot()
        self._ml_dsa = mldsa.MLDSA65PrivateKey.generate()
        self._prekeys, self._encapsulations = [], {}

    def listen(self):
        self.loot.take_classical(*self.victims)
        secrets = self.loot.curve, self.loot.kem
        return Eavesdropper(self.world.proxy.log, *secrets, prekeys=self._prekeys, encapsulations=self._encapsulations)

    def device(self, client):
        return self.listen().devices[client.access_token]

    def twin(self, client, device_id=None):
        """The client's classical keys, with the forger's ML-DSA key."""
        keys = self.device(client).descriptor[-129:-32] + h("ml-dsa-65", self._ml_dsa.public_key().public_bytes_raw())
        return Device(var(client.user_id.encode()) + var((device_id or client.device_id).encode()) + keys)

    def stranger(self, client):
        """A device of the client's user that shares no key with the client."""
        self.loot.signing.add(seed := os.urandom(32))
        twin = self.twin(client, "STRANGER").descriptor
        return Device(twin[:-129] + _public(seed) + self._curve_key() + b"\1" + self._curve_key() + twin[-32:])

    def device_keys(self, client, device):
        """What /keys/query would list for a twin."""
        keys = {"ed25519": device.ed25519, "curve25519": device.descriptor[-97:-65]}
        listed = {
            "user_id": client.user_id,
            "device_id": client.device_id,
            "algorithms": ["m.olm.v1.curve25519-aes-sha2", "m.megolm.v1.aes-sha2"],
            "keys": {f"{kind}:{client.device_id}": encode_base64(key) for kind, key in keys.items()},
            "org.pqmatrix.identity": encode_base64(device.descriptor[-65:]),
        }
        signature = self._sign_as(device.ed25519, json.dumps(listed, sort_keys=True, separators=(",", ":")).encode())
        return listed | {"signatures": {client.user_id: {f"ed25519:{client.device_id}": encode_base64(signature)}}}

    def endorse(self, device, purpose, data):
        return self._ml_dsa.public_key().public_bytes_raw() + self._pq_sign(device, purpose, data)

    def prekey(self, owner, kind):
        seed = os.urandom(64)
        self.loot.kem.add((3, seed))
        kem_key = mlkem.MLKEM1024PrivateKey.from_seed_bytes(seed).public_key().public_bytes_raw()
        body = bytes([1, kind]) + os.urandom(8) + _now().to_bytes(8) + b"\0" + self._curve_key() + b"\3" + kem_key
        encoded = body + self._sign_as(owner.ed25519, label("prekey") + owner.descriptor + body)
        self._prekeys.append(Prekey(owner, encoded))
        return encoded

    def new_session(self):
        self.loot.megolm_signing.add(seed := os.urandom(32))
        return Session(_public(seed), 0, os.urandom(128))

    def stolen_session(self, content):
        """The session of an event, if the forger is a reader."""
        return next(Session(*key) for key in self.listen().room_keys if encode_base64(key[0]) == content["session_id"])

    def event(self, session, room_id, body, signer=None):
        """The content of the session's next event, with the forger's ML-DSA signature if `signer` is given."""
        session.index += 1
        session.ratchet = session.ratchet[:96] + mac(session.ratchet[96:], b"\3")
        plaintext = {"type": "m.room.message", "room_id": room_id, "content": {"msgtype": "m.text", "body": body}}
        prefix = b"\3\x08" + _varint(session.index) + b"\x12"
        message = _seal_cbc(session.ratchet, b"MEGOLM_KEYS", prefix, json.dumps(plaintext).encode())
        content = {
            "algorithm": "m.megolm.v1.aes-sha2",
            "session_id": encode_base64(session.id),
            "ciphertext": encode_base64(message + self._sign_as(session.id, message)),
            "org.pqmatrix": 1,
        }
        if signer:
            content[SIGNATURE] = encode_base64(self._pq_sign(signer, "event", signed_part(room_id, content)))
        return content

    def sign_again(self, content):
        """The same Megolm message, with another valid Ed25519 signature."""
        self.listen()
        message = decode_base64(content["ciphertext"])[:-64]
        signature = self._sign_as(decode_base64(content["session_id"]), message)
        return content | {"ciphertext": encode_base64(message + signature)}

    def room_key(self, sender, reader, room_id, session, *, signed):
        """The payload, with a new epoch in its grant."""
        prekey, psk = self._rotating_key(reader), os.urandom(32)
        roster = b"".join(sorted([sender.digest, prekey.owner.digest]))
        header = msgspec.msgpack.encode([1, room_id, sender.digest, _now(), 3, h("roster", roster)])
        epoch_id = kdf(psk, "epoch-id", header)
        shared, ciphertext = self._encapsulate(prekey)
        wrap_key = kdf(shared, "wrap", epoch_id + h("wrap", var(prekey.owner.descriptor) + prekey.body + ciphertext))
        wrap = b"\1" + prekey.id + ciphertext + _once(wrap_key, psk)
        position = session.id + session.index.to_bytes(4)
        seal_key = kdf(psk, "seal", epoch_id + h("seal", var(room_id.encode()) + var(sender.descriptor) + position))
        sealed = b"\1" + position + _once(seal_key, session.ratchet)
        return [1, room_id, epoch_id, sealed, True, [header, wrap, roster], None, signed]

    def mail(self, user_id, sender, reader, payload, endorse=None):
        """Start a channel in the sender's name. `endorse` takes the arguments of the method of that name."""
        prekey, ephemeral, ratchet_key = self._rotating_key(reader), self._curve_key(), self._curve_key()
        oracles, peer = self.listen().oracles, prekey.owner
        shared, ciphertext = self._encapsulate(prekey)
        offer = b"\0" + ephemeral + b"\3" + ciphertext
        transcript = h("handshake", var(sender.descriptor) + var(peer.descriptor) + prekey.body + offer)
        pairs = (sender.identity_key, prekey.x25519), (ephemeral, peer.identity_key), (ephemeral, prekey.x25519)
        material = b"\xff" * 32 + b"".join(oracles.dh(*pair) for pair in pairs) + shared
        olm_root, their_ratchet, root = (kdf(material, p, transcript) for p in ("olm-root", "olm-ratchet", "pq-root"))
        chain = hkdf(oracles.dh(ratchet_key, oracles.learn(their_ratchet)), b"OLM_RATCHET", 64, salt=olm_root)[32:]
        prefix = b"\3\x0a\x20" + ratchet_key + b"\x10\0\x22"
        olm = _seal_cbc(mac(chain, b"\1"), b"OLM_KEYS", prefix, msgspec.msgpack.encode(payload))

        header = bytes([1, 3 if endorse else 1]) + transcript[:16] + sender.digest + bytes(4) + var(sender.descriptor)
        header += self._sign_as(sender.ed25519, label("identity") + sender.descriptor) + prekey.id + offer
        header += endorse(sender, "handshake", transcript) if endorse else b""
        nonce = os.urandom(12)
        body = AESGCM(kdf(root, "outer-initiator", b"")).encrypt(nonce, olm, transcript + header)
        content = {"m": encode_base64(header + nonce + body)}
        # In the log, so that `listen` follows the channel.
        request = {"messages": {reader.user_id: {reader.device_id: content}}}
        self.world.proxy.log.append(Exchange("forger", "PUT", "/sendToDevice/org.pqmatrix.v1/0", request))
        self.world.inject_mail(reader, {"type": "org.pqmatrix.v1", "sender": user_id, "content": content})

    async def show(self, viewer, room_id, sender, *contents, kind="m.room.encrypted", **fields):
        """Put events into the viewer's timeline."""
        common = {"type": kind, "sender": sender.user_id, "origin_server_ts": _now(), **fields}
        events = [common | {"event_id": f"${os.urandom(8).hex()}", "content": content} for content in contents]

        def inject(exchange):
            room = exchange.response.setdefault("rooms", {}).setdefault("join", {}).setdefault(room_id, {})
            room.setdefault("timeline", {}).setdefault("events", []).extend(events)

        self.world.proxy.after("/sync", inject, client=viewer, times=1)
        await viewer.catch_up()

    def _rotating_key(self, client):
        known = self.listen()
        owner = known.devices[client.access_token]
        keys = [key for key in known.prekeys.values() if (key.owner, key.kind) == (owner, 2)]
        return max(keys, key=lambda key: key.created)

    def _curve_key(self):
        self.loot.curve.add(secret := os.urandom(32))
        return x25519.X25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw()

    def _encapsulate(self, prekey):
        shared, ciphertext = mlkem.MLKEM1024PublicKey.from_public_bytes(prekey.kem_key).encapsulate()
        self._encapsulations[ciphertext] = shared
        return shared, ciphertext

    def _sign_as(self, public_key, message):
        [seed] = [seed for seed in self.loot.signing | self.loot.megolm_signing if _public(seed) == public_key]
        return _sign(seed, message)

    def _pq_sign(self, device, purpose, data):
        return self._ml_dsa.sign(label(purpose) + device.descriptor + data)
