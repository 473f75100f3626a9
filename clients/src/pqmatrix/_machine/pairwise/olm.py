"""Classical Olm sessions. Nothing is ever sent through them to a device that is known to be post-quantum."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from ..._core import StoredKey
from ..base import limits, wire
from ..base.flows import Flow, batches
from ..context import Part
from ..homeserver.claims import claim_stock
from ..identities.devices import Device
from ..identities.signatures import is_signed
from .queue import Outbox


class _Ciphertext(Struct):
    type: wire.Time
    body: str


class OlmContent(Struct):
    algorithm: str
    sender_key: wire.Name
    ciphertext: dict[str, _Ciphertext]


class _SigningKey(Struct):
    ed25519: wire.Name


class OlmPayload(Struct):
    type: str
    content: dict[str, Any]
    sender: str
    keys: _SigningKey
    recipient: str
    recipient_keys: _SigningKey


class OlmMessage(NamedTuple):
    device: Device
    type: str
    content: dict[str, Any]
    # Takes the place of the content's empty `session_key`, inside the core.
    room_key: bytes | None = None


@dataclass
class Olm(Part):
    _outbox: Outbox

    def has_session(self, device: Device) -> bool:
        return bool(self._sending_session(device))

    def open_missing(self, devices: Sequence[Device]) -> Flow[None]:
        return self.open([device for device in devices if not self.has_session(device)])

    def open(self, devices: Sequence[Device]) -> Flow[None]:
        for batch in batches(devices):
            claimed = yield from claim_stock([(d.user_id, d.device_id) for d in batch], wire.OLM_KEY_ALGORITHM)
            keys = [
                (device, key["key"])
                for device, key in zip(batch, claimed, strict=True)
                if isinstance(key, dict)
                and isinstance(key.get("key"), str)
                and is_signed(key, device.user_id, device.device_id, device.ed25519)
            ]
            sessions = self._context.keyring.olm_initiate(
                self._store.get("account"), [(device.curve25519, key) for device, key in keys]
            )
            with self._store.transaction(durable=False):
                for (device, _), session in zip(keys, sessions, strict=True):
                    if session:
                        self.save(device.curve25519, device.ed25519, *session)

    def send(self, messages: Sequence[OlmMessage], key_of: int | None = None) -> set[int]:
        """Queue the messages for which there is a session. Returns their devices.

        `key_of` is the Megolm session of ours whose key they share.
        """
        me, contents = self._context.me, []
        with self._store.transaction():
            # One at a time, since two device ids can have the same keys and so share a session.
            for device, event_type, content, room_key in messages:
                if not device.is_classical:
                    raise AssertionError("classical Olm to a post-quantum device")
                if not (session := self._sending_session(device)):
                    continue
                payload = {
                    "type": event_type,
                    "content": content,
                    "sender": me.user_id,
                    "sender_device": me.device_id,
                    "keys": {"ed25519": me.ed25519},
                    "recipient": device.user_id,
                    "recipient_keys": {"ed25519": device.ed25519},
                }
                session_id, secret = session
                if result := self._context.keyring.olm_encrypt(secret, json.dumps(payload), room_key):
                    self.save(device.curve25519, device.ed25519, session_id, result[0])
                    ciphertext = {device.curve25519: {"type": result[1], "body": result[2]}}
                    contents.append(
                        (device, {"algorithm": wire.OLM, "sender_key": me.curve25519, "ciphertext": ciphertext})
                    )
            self._outbox.add("m.room.encrypted", contents, key_of=key_of)
        return {device.id for device, _ in contents}

    def decrypt(self, sender: str, content: OlmContent) -> tuple[OlmPayload, StoredKey | None]:
        me = self._context.me
        if content.algorithm != wire.OLM or me.curve25519 not in content.ciphertext:
            raise ValueError("not an Olm message for this device")
        message = content.ciphertext[me.curve25519]
        sql = "SELECT secret FROM olm_sessions WHERE curve25519 = ? ORDER BY turn DESC"
        sessions = self._store.column(sql, content.sender_key)
        account, session, text, key = self._context.keyring.olm_decrypt(
            self._store.get("account"), sessions, content.sender_key, message.type, message.body
        )
        payload = msgspec.json.decode(text, type=OlmPayload)
        if (payload.sender, payload.recipient, payload.recipient_keys.ed25519) != (sender, me.user_id, me.ed25519):
            raise ValueError("the payload names another sender or recipient")
        self.save(content.sender_key, payload.keys.ed25519, *session)
        if account:
            self._store.set(account=account)
            self._store.scrub_after_commit()
        return payload, key

    def save(self, curve25519: str, ed25519: str | None, session_id: str, secret: bytes) -> None:
        """The session becomes the one that is used for sending to the device with these keys.

        Anyone can list another's Curve25519 key as their own, so only both keys together name a device.
        """
        self._store.run(
            """REPLACE INTO olm_sessions (curve25519, ed25519, id, secret, turn)
               SELECT ?1, ?2, ?3, ?4, coalesce(max(turn), 0) + 1 FROM olm_sessions WHERE curve25519 = ?1""",
            *(curve25519, ed25519, session_id, secret),
        )
        self._store.run(
            """DELETE FROM olm_sessions WHERE rowid IN (SELECT rowid FROM olm_sessions
               WHERE curve25519 = ? AND ed25519 IS ? ORDER BY turn DESC LIMIT -1 OFFSET ?)""",
            *(curve25519, ed25519, limits.SESSIONS_PER_DEVICE),
        )

    def _sending_session(self, device: Device) -> tuple[str, bytes] | None:
        sql = "SELECT id, secret FROM olm_sessions WHERE curve25519 = ? AND ed25519 = ? ORDER BY turn DESC LIMIT 1"
        return next(iter(self._store.run(sql, device.curve25519, device.ed25519)), None)
