"""A second implementation, written from docs/protocol.md and the Olm and Megolm specifications.

It uses pyca/cryptography and nothing of pqmatrix. Secrets reach it only through two oracles, so that
a test can decide what an adversary knows. It reads; it does not send.
"""

import hashlib
import hmac
import io
from dataclasses import dataclass

from cryptography.hazmat.primitives import hashes, padding
from cryptography.hazmat.primitives.asymmetric import ed25519, mldsa, mlkem, x25519
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

CIPHERTEXT_LENGTH = {1: 768, 2: 1088, 3: 1568}
ML_DSA_KEY, ENDORSEMENT = 1952, 1952 + 3309
KEMS = {2: mlkem.MLKEM768PrivateKey, 3: mlkem.MLKEM1024PrivateKey}


class Oracles:
    """Answers for the secrets that it was given, and guesses for the rest."""

    def __init__(self, curve_secrets=(), kem_seeds=(), encapsulations=()):
        self._encapsulations = dict(encapsulations)
        curve_keys = map(x25519.X25519PrivateKey.from_private_bytes, curve_secrets)
        self._curve = {key.public_key().public_bytes_raw(): key for key in curve_keys}
        kem_keys = (KEMS[suite].from_seed_bytes(seed) for suite, seed in kem_seeds)
        self._kem = {key.public_key().public_bytes_raw(): key for key in kem_keys}

    def learn(self, secret):
        key = x25519.X25519PrivateKey.from_private_bytes(secret)
        self._curve[public := key.public_key().public_bytes_raw()] = key
        return public

    def dh(self, first, second):
        for ours, theirs in ((first, second), (second, first)):
            if ours in self._curve:
                return self._curve[ours].exchange(x25519.X25519PublicKey.from_public_bytes(theirs))
        return bytes(32)

    def decapsulate(self, public_key, ciphertext):
        if public_key in self._kem:
            return self._kem[public_key].decapsulate(ciphertext)
        return self._encapsulations.get(ciphertext, bytes(32))


def var(data):
    return len(data).to_bytes(2) + data


def read_var(stream):
    return stream.read(int.from_bytes(stream.read(2)))


def label(purpose):
    return b"org.pqmatrix.v1." + purpose.encode() + b"\0"


def h(purpose, data):
    return hashlib.sha256(label(purpose) + data).digest()


def hkdf(key, info, length, salt=None):
    return HKDF(hashes.SHA256(), length, salt, info).derive(key)


def kdf(key, purpose, context):
    return hkdf(key, label(purpose) + context, 32)


def open_aead(key, associated, data):
    return AESGCM(key).decrypt(data[:12], data[12:], associated)


def open_once(key, data):
    return AESGCM(key).decrypt(bytes(12), data, None)


def check(condition, what):
    if not condition:
        raise ValueError(what)


@dataclass(frozen=True)
class Device:
    descriptor: bytes

    @classmethod
    def of(cls, user_id, device_id, ed25519_key, curve25519_key, pq_identity):
        return cls(var(user_id.encode()) + var(device_id.encode()) + ed25519_key + curve25519_key + pq_identity)

    @property
    def identity_key(self):
        return self.descriptor[-64:-32]

    @property
    def ed25519(self):
        return self.descriptor[-129:-97]

    @property
    def fingerprint(self):
        return h("device", self.descriptor)

    @property
    def digest(self):
        return self.fingerprint[:8]

    def verify(self, purpose, data, signature):
        key = ed25519.Ed25519PublicKey.from_public_bytes(self.ed25519)
        key.verify(signature, label(purpose) + self.descriptor + data)

    def verify_endorsement(self, purpose, data, endorsement):
        """Returns the ML-DSA key."""
        key, signature = endorsement[:ML_DSA_KEY], endorsement[ML_DSA_KEY:]
        check(h("ml-dsa-65", key) == self.descriptor[-32:], "ML-DSA key")
        mldsa.MLDSA65PublicKey.from_public_bytes(key).verify(signature, label(purpose) + self.descriptor + data)
        return key

    def verify_attestation(self, attestation):
        """Returns the ML-DSA key and the hashes of the attested prekeys."""
        check(attestation[0] == 1, "attestation layout")
        hashes = attestation[1 + ENDORSEMENT :]
        key = self.verify_endorsement("prekeys", hashes, attestation[1 : 1 + ENDORSEMENT])
        return key, {hashes[start : start + 32] for start in range(0, len(hashes), 32)}


def signed_part(room_id, content):
    return var(room_id.encode()) + var(content["session_id"].encode()) + content["ciphertext"].encode()


class Prekey:
    def __init__(self, owner, data):
        self.owner, self.body, self.hash = owner, data[:-64], h("prekey", data)
        owner.verify("prekey", self.body, data[-64:])
        check(data[0] == 1 and data[18] == 0, "prekey layout")
        self.kind, self.id, self.created = data[1], data[2:10], int.from_bytes(data[10:18])
        self.x25519, self.suite, self.kem_key = data[19:51], data[51], self.body[52:]


def protobuf(data):
    stream, fields = io.BytesIO(data), {}

    def varint():
        byte = stream.read(1)[0]
        return byte & 127 | (varint() << 7 if byte & 128 else 0)

    while tag := stream.read(1):
        fields[tag[0] >> 3] = stream.read(varint()) if tag[0] & 7 == 2 else varint()
    return fields


def mac(key, data):
    return hmac.digest(key, data, "sha256")


def open_cbc(secret, info, authenticated, tag, ciphertext):
    keys = hkdf(secret, info, 80)
    check(mac(keys[32:64], authenticated)[:8] == tag, "MAC")
    decryptor, unpadder = (
        Cipher(algorithms.AES(keys[:32]), modes.CBC(keys[64:])).decryptor(),
        padding.PKCS7(128).unpadder(),
    )
    return unpadder.update(decryptor.update(ciphertext) + decryptor.finalize()) + unpadder.finalize()


class OlmRatchet:
    """Follows both directions of a session, given its messages in the order in which they were sent."""

    def __init__(self, oracles, root, ratchet_key, chain=None):
        self._oracles, self._root, self._latest = oracles, root, ratchet_key
        self._chains = {ratchet_key: chain}

    def decrypt(self, message):
        fields = protobuf(message[1:-8])
        ratchet_key = fields[1]
        if ratchet_key not in self._chains:
            keys = hkdf(self._oracles.dh(self._latest, ratchet_key), b"OLM_RATCHET", 64, salt=self._root)
            self._root, self._chains[ratchet_key], self._latest = keys[:32], keys[32:], ratchet_key
        chain = self._chains[ratchet_key]
        for _ in range(fields.get(2, 0)):
            chain = mac(chain, b"\2")
        return open_cbc(mac(chain, b"\1"), b"OLM_KEYS", message[:-8], message[-8:], fields[4])


def start_stock_olm(oracles, their_identity_key, prekey_message):
    fields = protobuf(prekey_message[1:])
    one_time, base, identity = fields[1], fields[2], fields[3]
    shared = oracles.dh(identity, one_time) + oracles.dh(base, their_identity_key) + oracles.dh(base, one_time)
    keys = hkdf(shared, b"OLM_ROOT", 64)
    return OlmRatchet(oracles, keys[:32], protobuf(fields[4][1:-8])[1], keys[32:])


class Message:
    def __init__(self, data):
        stream = io.BytesIO(data)
        version, flags = stream.read(2)
        self.channel_id, self.sender, self.step = stream.read(16), stream.read(8), int.from_bytes(stream.read(4))
        check(version == 1 and flags < 16 and flags & 3 != 2, "header")
        self.initiator = None
        if flags & 1:
            self.initiator = Device(read_var(stream))
            self.initiator.verify("identity", b"", stream.read(64))
            self.key_id, self.offer = stream.read(8), stream.read(34)
            self.offer += stream.read(CIPHERTEXT_LENGTH[self.offer[33]])
        self.endorsement = stream.read(ENDORSEMENT) if flags & 2 else None
        self.step_ciphertext = read_var(stream) if flags & 4 else None
        self.step_offer = read_var(stream) if flags & 8 else None
        self.header, self.body = data[: stream.tell()], stream.read()


class Channel:
    def __init__(self, oracles, first, prekey):
        a, b, ephemeral = first.initiator, prekey.owner, first.offer[1:33]
        self.ends = {a.digest: a, b.digest: b}
        self.transcript = h("handshake", var(a.descriptor) + var(b.descriptor) + prekey.body + first.offer)
        check(self.transcript[:16] == first.channel_id, "channel id")
        if first.endorsement:
            a.verify_endorsement("handshake", self.transcript, first.endorsement)
        material = (
            b"\xff" * 32
            + oracles.dh(a.identity_key, prekey.x25519)
            + oracles.dh(ephemeral, b.identity_key)
            + oracles.dh(ephemeral, prekey.x25519)
            + oracles.decapsulate(prekey.kem_key, first.offer[34:])
        )

        def key(purpose):
            return kdf(material, purpose, self.transcript)

        self._oracles, self._roots, self._offers = oracles, {0: key("pq-root")}, {}
        self._initiator = a.digest
        self._olm = OlmRatchet(oracles, key("olm-root"), oracles.learn(key("olm-ratchet")))

    def decrypt(self, message):
        step, from_initiator = message.step, message.sender == self._initiator
        if message.step_offer:
            self._offers[step + 1, from_initiator] = message.step_offer
        if ciphertext := message.step_ciphertext:
            offer = self._offers[step, not from_initiator]
            shared = self._oracles.decapsulate(offer, ciphertext)
            self._roots[step] = kdf(self._roots[step - 1] + shared, "pq-step", h("pq-step", offer + ciphertext))
        key = kdf(self._roots[step], "outer-initiator" if from_initiator else "outer-responder", b"")
        return self._olm.decrypt(open_aead(key, self.transcript + message.header, message.body))


def unwrap(oracles, epoch_id, header, wrap, prekey):
    check(wrap[:9] == b"\1" + prekey.id, "wrap layout")
    ciphertext = wrap[9:-48]
    context = h("wrap", var(prekey.owner.descriptor) + prekey.body + ciphertext)
    psk = open_once(kdf(oracles.decapsulate(prekey.kem_key, ciphertext), "wrap", epoch_id + context), wrap[-48:])
    check(kdf(psk, "epoch-id", header) == epoch_id, "commitment")
    return psk


def unseal(psk, epoch_id, room_id, sender, sealed):
    """Returns the session id, the index and the ratchet."""
    context = h("seal", var(room_id.encode()) + var(sender.descriptor) + sealed[1:37])
    return sealed[1:33], int.from_bytes(sealed[33:37]), open_once(kdf(psk, "seal", epoch_id + context), sealed[37:])


def megolm_decrypt(session_id, index, ratchet, message):
    """For the first 256 messages of a session, in which only the ratchet's last part moves."""
    ed25519.Ed25519PublicKey.from_public_bytes(session_id).verify(message[-64:], message[:-64])
    fields = protobuf(message[1:-72])
    check(index <= fields.get(1, 0) < 256, "index")
    for _ in range(fields.get(1, 0) - index):
        ratchet = ratchet[:96] + mac(ratchet[96:], b"\3")
    return open_cbc(ratchet, b"MEGOLM_KEYS", message[:-72], message[-72:-64], fields[2])


def open_bundle(psk, epoch_id, room_id, sender, data):
    """Each key's session id, index and ratchet."""
    key = kdf(psk, "bundle", epoch_id + h("bundle", var(room_id.encode()) + var(sender.descriptor)))
    rest, fields = open_aead(key, label("bundle"), data[1:]), []
    while rest:
        end = 2 + int.from_bytes(rest[:2])
        fields.append(rest[2:end])
        rest = rest[end:]
    return [(key[133:165], int.from_bytes(key[1:5]), key[5:133]) for key in fields[1::2]]
