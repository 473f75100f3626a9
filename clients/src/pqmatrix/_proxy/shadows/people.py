"""Shadow identities: cross-signing keys that stand for a person's real ones, and change when those do."""

import base64
import secrets
from typing import Any, NamedTuple

import msgspec

from ..._core import CrossSigningKey, StorageKey
from ..store import Store
from .signing import signed

# In the place of a real master key, for our own user and for the sender of notices.
_LOCAL = "local"
# The phrase is the pairing password, which is too long to guess, so stretching it would gain nothing.
_ROUNDS = 1_000
_Encrypted = tuple[bytes, bytes, bytes]


class ShadowPerson(NamedTuple):
    user_id: str
    master: CrossSigningKey
    self_signing: CrossSigningKey
    user_signing: CrossSigningKey

    def published(self, usage: str) -> dict[str, Any]:
        """One of its keys, as `/keys/query` shows it."""
        public = getattr(self, usage).public
        return self.sign({"user_id": self.user_id, "usage": [usage], "keys": {f"ed25519:{public}": public}}, "master")

    def sign(self, value: dict[str, Any], usage: str) -> dict[str, Any]:
        key: CrossSigningKey = getattr(self, usage)
        return signed(value, self.user_id, key.public, key.sign)


_USAGES = ShadowPerson._fields[1:]


class ShadowPeople:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._key = StorageKey(store.key)

    def local(self, user_id: str) -> ShadowPerson:
        """An identity that never changes. Our user's vouches for the proxy and for each paired client."""
        return self.of(user_id, _LOCAL, b"")

    def of(self, user_id: str, master: str, ml_dsa: bytes) -> ShadowPerson:
        """A person's first ML-DSA key is an upgrade, and keeps the shadow. A second one is a change."""
        rows = self._store.shadows
        known = rows.people(user_id, master)
        secret = known.get(ml_dsa) if ml_dsa else next(iter(known.values()), None)
        if not secret and (secret := known.get(b"")):
            rows.upgrade_person(user_id, master, ml_dsa)
        if not secret:
            secret = msgspec.msgpack.encode([self._key.store(usage, CrossSigningKey()) for usage in _USAGES])
            rows.add_person(user_id, master, ml_dsa, secret)
        stored = zip(_USAGES, msgspec.msgpack.decode(secret, type=list[_Encrypted]), strict=True)
        return ShadowPerson(user_id, *(self._key.load(usage, encrypted) for usage, encrypted in stored))


def secret_storage(person: ShadowPerson, phrase: str) -> dict[str, dict[str, Any]]:
    """The account data from which a client takes the person's private keys, which ends its set-up prompts."""
    key_id, salt = secrets.token_hex(16), secrets.token_hex(16)
    key = StorageKey.from_passphrase(phrase, salt, _ROUNDS)
    check = _as_json(key.check_value())
    data: dict[str, dict[str, Any]] = {
        "m.secret_storage.default_key": {"key": key_id},
        f"m.secret_storage.key.{key_id}": {
            "name": "The pairing password of the pqmatrix proxy",
            "algorithm": "m.secret_storage.v1.aes-hmac-sha2",
            "passphrase": {"algorithm": "m.pbkdf2", "salt": salt, "iterations": _ROUNDS},
            "iv": check["iv"],
            "mac": check["mac"],
        },
    }
    for usage in _USAGES:
        name = f"m.cross_signing.{usage}"
        data[name] = {"encrypted": {key_id: _as_json(key.store(name, getattr(person, usage)))}}
    return data


def _as_json(encrypted: _Encrypted) -> dict[str, str]:
    return dict(zip(("iv", "ciphertext", "mac"), (base64.b64encode(part).decode() for part in encrypted), strict=True))
