"""Signs this device with the user's cross-signing keys, so that other clients trust it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec import Struct

from .._core import CrossSigningKey
from .._types import CrossSigningError
from .context import Part
from .http import Flow, RequestFailed, call, client_path
from .publish_stock import StockPublisher
from .secret_storage import SecretStorage, Unlocked
from .signatures import is_signed, sign, signed_bytes

_Json = dict[str, Any]


class _Query(Struct):
    device_keys: dict[str, dict[str, _Json]]
    master_keys: dict[str, _Json] = {}
    self_signing_keys: dict[str, _Json] = {}


class _Failures(Struct):
    failures: _Json = {}


class Published(NamedTuple):
    has_keys: bool
    # Empty unless the master key has signed it.
    self_signing_key: str
    is_device_signed: bool


@dataclass
class CrossSigning(Part):
    _stock: StockPublisher
    storage: SecretStorage

    def published(self) -> Flow[Published]:
        me = self._context.me
        body = {"device_keys": {me.user_id: [me.device_id]}}
        answer = yield from call("POST", client_path("keys", "query"), body, _Query)
        master, self_signing = answer.master_keys.get(me.user_id, {}), answer.self_signing_keys.get(me.user_id, {})
        key = _public(self_signing) if is_signed(self_signing, me.user_id, _public(master), _public(master)) else ""
        # Our own keys with the listed signatures, since one over our keys from before the upgrade is void.
        listed = answer.device_keys.get(me.user_id, {}).get(me.device_id, {})
        device = {**self._stock.device_keys(), "signatures": listed.get("signatures")}
        return Published(bool(master), key, is_signed(device, me.user_id, key, key))

    def sign_with_stored_key(self, published: Published, storage: Unlocked) -> Flow[None]:
        key = yield from self.storage.load(storage, "m.cross_signing.self_signing")
        if key.public != published.self_signing_key:
            raise CrossSigningError(
                "The account's secret storage holds other cross-signing keys than the published ones"
            )
        yield from self._sign_device(key)

    def create(self, storage: Unlocked | None, password: str | None) -> Flow[str | None]:
        """Make new keys. Without `storage`, also make that, and return its recovery key."""
        keys = {usage: CrossSigningKey() for usage in ("master", "self_signing", "user_signing")}
        # First, since only this can be refused, and the old secrets must outlive a refusal.
        yield from self._publish(keys, password)
        recovery_key = None
        try:
            if storage is None:
                storage, recovery_key = yield from self.storage.create()
            for usage, key in keys.items():
                yield from self.storage.store(storage, f"m.cross_signing.{usage}", key)
            yield from self._sign_device(keys["self_signing"])
            if recovery_key:
                yield from self.storage.make_default(storage)
        except RequestFailed as error:
            raise CrossSigningError(
                f"New keys were published, but the set-up broke off; replace them. {error}"
            ) from error
        return recovery_key

    def _publish(self, keys: dict[str, CrossSigningKey], password: str | None) -> Flow[None]:
        user_id, body = self._context.me.user_id, dict[str, Any]()
        for usage, key in keys.items():
            content = {"user_id": user_id, "usage": [usage], "keys": {f"ed25519:{key.public}": key.public}}
            body[f"{usage}_key"] = (
                sign(self._context, [content])[0] if usage == "master" else self._signed(content, keys["master"])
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

    def _sign_device(self, key: CrossSigningKey) -> Flow[None]:
        """We sign the keys that we hold, never the server's copy of them."""
        me = self._context.me
        body = {me.user_id: {me.device_id: self._signed(self._stock.device_keys(), key)}}
        answer = yield from call("POST", client_path("keys", "signatures", "upload"), body, _Failures)
        if answer.failures:
            raise RequestFailed(f"The server refused the signature: {answer.failures!a:.200}")

    def _signed(self, content: _Json, key: CrossSigningKey) -> _Json:
        signature = {f"ed25519:{key.public}": key.sign(signed_bytes(content))}
        return {**content, "signatures": {self._context.me.user_id: signature}}


def _public(content: _Json) -> str:
    keys = content.get("keys")
    return str(next(iter(keys.values()), "")) if isinstance(keys, dict) else ""
