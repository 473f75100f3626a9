"""All that we need from outside Synapse's module API, which can neither sign, verify nor publish a device's key."""

import inspect
import logging
from functools import partial
from io import BytesIO
from typing import Any

from canonicaljson import encode_canonical_json
from synapse.module_api import ModuleApi, SynapseRequest, make_deferred_yieldable, run_in_background
from synapse.module_api.errors import SynapseError
from twisted.web.http_headers import Headers
from unpaddedbase64 import encode_base64

from ._answer_body import AnswerBody
from ._devices import Address
from ._prekey_format import KEY_ID

logger = logging.getLogger(__name__)
# For an answer's headers, and then again for its body.
_TIMEOUT_SECONDS = 10
_ROTATING_ALGORITHM = "org.pqmatrix.rotating.v1"


class StockFallbackKeys:
    """Stores a fallback key as /keys/upload does, which spares its device a second upload each day."""

    def __init__(self, api: ModuleApi) -> None:
        self._set: Any
        try:
            self._set = api._hs.get_datastores().main.set_e2e_fallback_keys
            inspect.signature(self._set).bind(user_id="", device_id="", fallback_keys={})
        except (AttributeError, TypeError) as error:
            self._set = None
            logger.warning(
                "pqmatrix cannot publish fallback keys, because this Synapse lacks a private call that it needs (%r). "
                "Clients will upload them themselves, which takes 3 kB a day.",
                error,
            )

    async def set_rotating_key(self, owner: Address, key: bytes) -> bool:
        """Returns whether it did."""
        if self._set:
            keys = {f"{_ROTATING_ALGORITHM}:{key[KEY_ID].hex()}": encode_base64(key)}
            await self._set(user_id=owner.user_id, device_id=owner.device_id, fallback_keys=keys)
        return bool(self._set)


class FederationTransport:
    """Both directions honour `federation_domain_whitelist`. Synapse's agent applies the IP block list and proxies."""

    def __init__(self, api: ModuleApi) -> None:
        from synapse.federation.transport.server._base import Authenticator
        from synapse.http import QuieterFileBodyProducer
        from synapse.http.matrixfederationclient import MatrixFederationRequest
        from synapse.util.async_helpers import timeout_deferred

        homeserver = api._hs
        client = homeserver.get_federation_http_client()
        self._authenticate = Authenticator(homeserver).authenticate_request
        self._allowed = homeserver.config.federation.federation_domain_whitelist
        self._address = partial(MatrixFederationRequest, method="POST")
        self._sign = client.build_auth_headers
        self._send: Any = client.agent.request
        self._body: Any = QuieterFileBodyProducer
        self._user_agent = client.version_string_bytes
        self._in_time = partial(timeout_deferred, timeout=_TIMEOUT_SECONDS, clock=homeserver.get_clock())
        self._limit = homeserver.get_federation_ratelimiter().ratelimit
        # A changed signature shows here, at start-up, and not in the middle of a request.
        inspect.signature(self._authenticate).bind("request", "content")
        inspect.signature(self._address).bind(destination="", path="")
        inspect.signature(self._sign).bind(destination=b"", method=b"", url_bytes=b"", content={})
        inspect.signature(self._in_time).bind(deferred=None)
        inspect.signature(self._limit).bind("origin")

    @classmethod
    def connect(cls, api: ModuleApi) -> "FederationTransport | None":
        try:
            return cls(api)
        except (ImportError, AttributeError, TypeError) as error:
            logger.warning(
                "pqmatrix federation is off, because this Synapse lacks a private call that it needs (%r). "
                "Clients will get other servers' keys by the stock route, which is just as post-quantum.",
                error,
            )
            return None

    async def authenticate(self, request: SynapseRequest, content: dict[str, Any]) -> str:
        """Returns the name of the server that signed the request."""
        return await self._authenticate(request, content)

    def rate_limit(self, origin: str) -> Any:
        """`rc_federation`, shared with Synapse's own endpoints: `with ... as turn: await turn`."""
        return self._limit(origin)

    async def post(self, destination: str, path: str, content: dict[str, Any], max_bytes: int) -> bytes:
        """Returns the body of a 200 answer. Another status raises a `SynapseError` with that code.

        Synapse's `post_json` would parse 100 MB on the thread that serves everyone, keep an error's body at any
        size, and leave a slow answer's connection open.
        """
        if self._allowed is not None and destination not in self._allowed:
            raise SynapseError(403, f"Federation denied with {destination}")
        signatures = self._sign(
            destination=destination.encode(), method=b"POST", url_bytes=path.encode(), content=content
        )
        headers = Headers(
            {b"Authorization": signatures, b"Content-Type": [b"application/json"], b"User-Agent": [self._user_agent]}
        )
        uri = self._address(destination=destination, path=path).uri
        send = partial(self._send, b"POST", uri, headers, self._body(BytesIO(encode_canonical_json(content))))
        sending = run_in_background(send)
        response: Any = await make_deferred_yieldable(self._in_time(deferred=sending))
        response.deliverBody(body := AnswerBody(max_bytes))
        data: bytes = await make_deferred_yieldable(self._in_time(deferred=body.received))
        if response.code != 200:
            raise SynapseError(response.code, "The other server refused the request")
        return data
