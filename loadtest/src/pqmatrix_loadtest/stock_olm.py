"""A stock device's Olm account and sessions, from vodozemac, with the messages that nio sends."""

import os
import sqlite3
from collections import defaultdict
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import vodozemac
from canonicaljson import encode_canonical_json
from unpaddedbase64 import decode_base64, encode_base64

from pqmatrix._machine.base.wire import MEGOLM, OLM, OLM_KEY_ALGORITHM

from .driving import Json

_Picklable = vodozemac.Account | vodozemac.Session | vodozemac.InboundGroupSession


class Peer(NamedTuple):
    user_id: str
    device_id: str
    ed25519: str
    curve25519: str

    @classmethod
    def of(cls, signed: Json) -> "Peer":
        device_id, keys = signed["device_id"], signed["keys"]
        peer = cls(signed["user_id"], device_id, keys[f"ed25519:{device_id}"], keys[f"curve25519:{device_id}"])
        peer.verify(signed)
        return peer

    def verify(self, signed: Json) -> None:
        signature = signed["signatures"][self.user_id][f"ed25519:{self.device_id}"]
        content = {name: value for name, value in signed.items() if name not in ("signatures", "unsigned")}
        vodozemac.Ed25519PublicKey.from_base64(self.ed25519).verify_signature(
            encode_canonical_json(content), vodozemac.Ed25519Signature.from_base64(signature)
        )


class StockOlm:
    def __init__(self, user_id: str, device_id: str, store: sqlite3.Connection) -> None:
        self._account = account = vodozemac.Account()
        self.me = Peer(user_id, device_id, account.ed25519_key.to_base64(), account.curve25519_key.to_base64())
        self._store = store
        self._pickle_key = os.urandom(32)
        # By the peer's Curve25519 key. The last one is the last that was made or that decrypted something.
        self._sessions: dict[str, list[vodozemac.Session]] = defaultdict(list)

    def account_pickle(self) -> tuple[str, bytes]:
        return self._account.pickle(self._pickle_key), self._pickle_key

    def device_keys(self) -> Json:
        user_id, device_id, ed25519, curve25519 = self.me
        keys = {f"curve25519:{device_id}": curve25519, f"ed25519:{device_id}": ed25519}
        return self._signed({"user_id": user_id, "device_id": device_id, "algorithms": [OLM, MEGOLM], "keys": keys})

    def new_prekeys(self, count: int, *, fallback: bool) -> Json:
        """The fields for /keys/upload."""
        self._account.generate_one_time_keys(count)
        fields = {"one_time_keys": self._signed_keys(self._account.one_time_keys)}
        if fallback:
            # The bindings' stubs lack these two.
            account: Any = self._account
            account.generate_fallback_key()
            fields["fallback_keys"] = self._signed_keys(account.fallback_key, fallback=True)
        self._account.mark_keys_as_published()
        self.save("account", self._account)
        return fields

    def has_session(self, peer: Peer) -> bool:
        return bool(self._sessions[peer.curve25519])

    def open_session(self, peer: Peer, prekey: Json) -> None:
        peer.verify(prekey)
        keys = map(vodozemac.Curve25519PublicKey.from_base64, (peer.curve25519, prekey["key"]))
        self._sessions[peer.curve25519].append(self._account.create_outbound_session(*keys))

    def encrypt(self, peer: Peer, kind: str, content: Json) -> Json:
        session = self._sessions[peer.curve25519][-1]
        payload = {
            "sender": self.me.user_id,
            "sender_device": self.me.device_id,
            "keys": {"ed25519": self.me.ed25519},
            "recipient": peer.user_id,
            "recipient_keys": {"ed25519": peer.ed25519},
            "type": kind,
            "content": content,
        }
        message_type, body = session.encrypt(msgspec.json.encode(payload)).to_parts()
        self.save(session.session_id, session)
        ciphertext = {peer.curve25519: {"type": message_type, "body": encode_base64(body)}}
        return {"algorithm": OLM, "sender_key": self.me.curve25519, "ciphertext": ciphertext}

    def decrypt(self, content: Json) -> Json | None:
        ours, sessions = content["ciphertext"][self.me.curve25519], self._sessions[content["sender_key"]]
        message = vodozemac.AnyOlmMessage.from_parts(ours["type"], decode_base64(ours["body"]))
        first = message.to_pre_key()
        candidates = [session for session in reversed(sessions) if not first or session.session_matches(first)]
        if first and not candidates:
            sender_key = vodozemac.Curve25519PublicKey.from_base64(content["sender_key"])
            session, plaintext = self._account.create_inbound_session(sender_key, first)
            self.save("account", self._account)
            return self._accept(sessions, session, plaintext)
        for session in candidates:
            with suppress(vodozemac.OlmDecryptionException):
                return self._accept(sessions, session, session.decrypt(message))
        return None

    def save(self, name: str, state: _Picklable) -> None:
        self.put(name, state.pickle(self._pickle_key))

    def put(self, name: str, value: str) -> None:
        self._store.execute("REPLACE INTO state VALUES (?, ?)", (name, value))

    def _accept(self, sessions: list[vodozemac.Session], session: vodozemac.Session, plaintext: bytes) -> Json:
        sessions[:] = [*(other for other in sessions if other is not session), session]
        self.save(session.session_id, session)
        return msgspec.json.decode(plaintext, type=Json)

    def _signed_keys(self, keys: dict[str, vodozemac.Curve25519PublicKey], **fields: bool) -> Json:
        return {
            f"{OLM_KEY_ALGORITHM}:{name}": self._signed({"key": key.to_base64(), **fields})
            for name, key in keys.items()
        }

    def _signed(self, content: Json) -> Json:
        signature = self._account.sign(encode_canonical_json(content)).to_base64()
        return {**content, "signatures": {self.me.user_id: {f"ed25519:{self.me.device_id}": signature}}}
