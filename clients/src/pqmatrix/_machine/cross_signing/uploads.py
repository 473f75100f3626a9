"""Publishes cross-signing keys and signatures, and explains what a server wants before it takes new keys."""

from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Struct

from ..._core import CrossSigningKey
from ..._types import CrossSigningError
from ..base import wire
from ..base.flows import Flow, RequestFailed, call, client_path
from ..base.sync_body import dig
from ..context import Part
from ..identities.signatures import sign, signed_bytes

_Json = dict[str, Any]
_OAUTH_STAGES = ("m.oauth", "org.matrix.cross_signing_reset")


class _Failures(Struct):
    failures: _Json = {}


class _Stages(Struct):
    stages: list[str] = []


class _Challenge(Struct):
    flows: list[_Stages] = []
    params: _Json = {}
    session: wire.Name = ""


class Uploads(Part):
    # The server's name for a request that the user is approving in a browser.
    _approval: str = ""

    def keys(self, keys: dict[str, CrossSigningKey], master: CrossSigningKey, password: str | None) -> Flow[None]:
        """`keys` are by their usage."""
        user_id, body = self._context.me.user_id, dict[str, Any]()
        for usage, key in keys.items():
            content = {"user_id": user_id, "usage": [usage], "keys": {f"ed25519:{key.public}": key.public}}
            body[f"{usage}_key"] = (
                sign(self._context, [content])[0] if usage == "master" else self.signed(content, master)
            )
        approval, self._approval = self._approval, ""
        if approval:
            body["auth"] = {"session": approval}
        elif password is not None:
            identifier = {"type": "m.id.user", "user": user_id}
            body["auth"] = {"type": "m.login.password", "identifier": identifier, "password": password}
        try:
            yield from call("POST", client_path("keys", "device_signing", "upload"), body, _Json)
        except RequestFailed as error:
            if error.status == 401 and error.errcode != "M_UNKNOWN_TOKEN":
                raise self._refusal(error, had_password=password is not None) from error
            raise

    def signatures(self, user_id: str, contents: dict[str, _Json], key: CrossSigningKey) -> Flow[None]:
        """`contents` are a user's devices by their ids, or their master key by itself."""
        body = {user_id: {name: self.signed(content, key) for name, content in contents.items()}}
        answer = yield from call("POST", client_path("keys", "signatures", "upload"), body, _Failures)
        if answer.failures:
            raise RequestFailed(f"The server refused the signature: {answer.failures!a:.200}")

    def signed(self, content: _Json, key: CrossSigningKey) -> _Json:
        signature = {f"ed25519:{key.public}": key.sign(signed_bytes(content))}
        return {**content, "signatures": {self._context.me.user_id: signature}}

    def _refusal(self, error: RequestFailed, *, had_password: bool) -> CrossSigningError:
        try:
            challenge = msgspec.json.decode(error.body, type=_Challenge)
        except wire.MALFORMED:
            challenge = _Challenge()
        stages = {stage for flow in challenge.flows for stage in flow.stages}
        url = next(filter(_is_web_url, (dig(challenge.params, stage, "url") for stage in _OAUTH_STAGES)), None)
        if url is None and "m.login.sso" in stages and "m.login.password" not in stages:
            url = (
                client_path("auth", "m.login.sso", "fallback", "web") + f"?session={quote(challenge.session, safe='')}"
            )
        if url is None:
            cause = "The server refused the password" if had_password else "The server wants the account's password"
            refusal = CrossSigningError(f"{cause}; no keys were changed")
            refusal.needs_password = not had_password
            return refusal
        refusal = CrossSigningError("The server wants you to approve this in a browser; no keys were changed")
        refusal.approval_url, self._approval = url, challenge.session
        return refusal


def _is_web_url(url: Any) -> bool:
    return wire.is_name(url) and url.isprintable() and url.startswith(("https://", "http://"))
