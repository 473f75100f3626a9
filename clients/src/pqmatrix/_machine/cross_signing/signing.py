"""Signs this device with the user's cross-signing keys, so that other clients trust it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec import Struct

from ..._core import CrossSigningKey
from ..._types import CrossSigningError
from ..base.flows import Flow, RequestFailed, call, client_path, compute
from ..context import Part
from ..identities.signatures import is_signed, sign, signed_bytes
from ..prekeys.publish_stock import StockPublisher
from .secret_storage import SecretStorage, Unlocked

_Json = dict[str, Any]
_SELF_SIGNING = "m.cross_signing.self_signing"


class _Query(Struct):
    device_keys: dict[str, dict[str, _Json]]
    master_keys: dict[str, _Json] = {}
    self_signing_keys: dict[str, _Json] = {}


class _Failures(Struct):
    failures: _Json = {}


class Published(NamedTuple):
    master_key: str
    # Empty unless the master key has signed it.
    self_signing_key: str
    is_device_signed: bool
    # Unchecked, by device id.
    other_devices: dict[str, _Json]


@dataclass
class CrossSigning(Part):
    _stock: StockPublisher
    _storage: SecretStorage

    def published(self) -> Flow[Published]:
        me = self._context.me
        body: _Json = {"device_keys": {me.user_id: []}}
        answer = yield from call("POST", client_path("keys", "query"), body, _Query)
        master, self_signing = answer.master_keys.get(me.user_id, {}), answer.self_signing_keys.get(me.user_id, {})
        key = _public(self_signing) if is_signed(self_signing, me.user_id, _public(master), _public(master)) else ""
        # Our own keys with the listed signatures, since one over our keys from before the upgrade is void.
        devices = answer.device_keys.get(me.user_id, {})
        listed = devices.pop(me.device_id, {})
        device = {**self._stock.device_keys(), "signatures": listed.get("signatures")}
        return Published(_public(master), key, is_signed(device, me.user_id, key, key), devices)

    def sign_device(
        self, recovery_key: str | None, password: str | None, *, renew: bool, replace: bool
    ) -> Flow[str | None]:
        """Use the account's keys if it has any, and else make them. Returns the recovery key if one was made."""
        published = yield from self.published()
        if published.is_device_signed and not (renew or replace):
            return None
        if renew and not published.master_key:
            raise CrossSigningError("The account has no cross-signing keys to renew")
        storage, unlocked = (yield from self._storage.find()), None
        if storage and recovery_key:
            unlocked = yield from compute(lambda: storage.unlock(recovery_key))
        if not (replace or unlocked):
            if storage:
                raise CrossSigningError("The account has a recovery key, which is needed to sign this device")
            if published.master_key:
                raise CrossSigningError(
                    "The account has cross-signing keys but no recovery key; make one on a device that holds them"
                )
        if replace or not (unlocked and published.master_key):
            # Without the password, the server itself refuses to replace keys that appeared meanwhile.
            return (yield from self._create(unlocked, password if replace else None))
        if renew:
            yield from self._renew(published, unlocked, password)
        else:
            yield from self._sign_with_stored_key(published, unlocked)
        return None

    def _sign_with_stored_key(self, published: Published, storage: Unlocked) -> Flow[None]:
        yield from self._sign_devices((yield from self._load(storage, "self_signing", published.self_signing_key)), {})
        # Synapse answers 200, and keeps the void signature, if this key has signed the device id before.
        if not (yield from self.published()).is_device_signed:
            raise CrossSigningError(
                "The server keeps this device's signature from before its upgrade, and takes no second one by the "
                "same key. Renew the self-signing key, or log in as a new device"
            )

    def _renew(self, published: Published, storage: Unlocked, password: str | None) -> Flow[None]:
        """A new self-signing key under the same master key, which signs all that the old one did, and us."""
        master, key = (yield from self._load(storage, "master", published.master_key)), CrossSigningKey()
        # The stored key, not one that the server names. It is overwritten last, so a retry finds the same devices.
        old, user_id = (yield from self._storage.load(storage, _SELF_SIGNING)).public, self._context.me.user_id
        signed = {name: keys for name, keys in published.other_devices.items() if is_signed(keys, user_id, old, old)}
        yield from self._publish({"self_signing": key}, master, password)
        yield from self._sign_devices(key, signed)
        yield from self._storage.store(storage, _SELF_SIGNING, key)

    def _load(self, storage: Unlocked, usage: str, published_key: str) -> Flow[CrossSigningKey]:
        key = yield from self._storage.load(storage, f"m.cross_signing.{usage}")
        if key.public != published_key:
            raise CrossSigningError(
                "The account's secret storage holds other cross-signing keys than the published ones"
            )
        return key

    def _create(self, storage: Unlocked | None, password: str | None) -> Flow[str | None]:
        """Make new keys. Without `storage`, also make that, and return its recovery key."""
        if storage and not storage.is_checked:
            raise CrossSigningError(
                "The account's secret storage cannot confirm the recovery key, so nothing is put there"
            )
        keys = {usage: CrossSigningKey() for usage in ("master", "self_signing", "user_signing")}
        # First, since only this can be refused, and the old secrets must outlive a refusal.
        yield from self._publish(keys, keys["master"], password)
        recovery_key = None
        try:
            if storage is None:
                storage, recovery_key = yield from self._storage.create()
            for usage, key in keys.items():
                yield from self._storage.store(storage, f"m.cross_signing.{usage}", key)
            if recovery_key:
                yield from self._storage.make_default(storage)
            # Last, so that a set-up which broke off never looks finished.
            yield from self._sign_devices(keys["self_signing"], {})
        except RequestFailed as error:
            raise CrossSigningError(
                f"New keys were published, but the set-up broke off; replace them. {error}"
            ) from error
        return recovery_key

    def _publish(self, keys: dict[str, CrossSigningKey], master: CrossSigningKey, password: str | None) -> Flow[None]:
        user_id, body = self._context.me.user_id, dict[str, Any]()
        for usage, key in keys.items():
            content = {"user_id": user_id, "usage": [usage], "keys": {f"ed25519:{key.public}": key.public}}
            body[f"{usage}_key"] = (
                sign(self._context, [content])[0] if usage == "master" else self._signed(content, master)
            )
        if password is not None:
            body["auth"] = {
                "type": "m.login.password",
                "identifier": {"type": "m.id.user", "user": user_id},
                "password": password,
            }
        try:
            yield from call("POST", client_path("keys", "device_signing", "upload"), body, _Json)
        except RequestFailed as error:
            if error.status == 401 and error.errcode != "M_UNKNOWN_TOKEN":
                cause = (
                    "The server wants the account's password" if password is None else "The server refused the password"
                )
                raise CrossSigningError(f"{cause}; no keys were changed") from error
            raise

    def _sign_devices(self, key: CrossSigningKey, others: dict[str, _Json]) -> Flow[None]:
        """For this device we sign the keys that we hold, never the server's copy of them."""
        me = self._context.me
        devices = others | {me.device_id: self._stock.device_keys()}
        body = {me.user_id: {name: self._signed(keys, key) for name, keys in devices.items()}}
        answer = yield from call("POST", client_path("keys", "signatures", "upload"), body, _Failures)
        if answer.failures:
            raise RequestFailed(f"The server refused the signature: {answer.failures!a:.200}")

    def _signed(self, content: _Json, key: CrossSigningKey) -> _Json:
        signature = {f"ed25519:{key.public}": key.sign(signed_bytes(content))}
        return {**content, "signatures": {self._context.me.user_id: signature}}


def _public(content: _Json) -> str:
    keys = content.get("keys")
    return str(next(iter(keys.values()), "")) if isinstance(keys, dict) else ""
