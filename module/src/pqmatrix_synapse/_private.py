"""Everything that federation needs from outside Synapse's module API, which can neither sign nor verify."""

import inspect
import logging
from typing import Any

from synapse.module_api import ModuleApi, SynapseRequest

logger = logging.getLogger(__name__)
_TIMEOUT_MS = 10_000


class FederationTransport:
    """Both directions honour `federation_domain_whitelist`, inside Synapse."""

    def __init__(self, api: ModuleApi) -> None:
        from synapse.federation.transport.server._base import Authenticator

        homeserver = api._hs
        self._authenticate = Authenticator(homeserver).authenticate_request
        self._post = homeserver.get_federation_http_client().post_json
        self._limit = homeserver.get_federation_ratelimiter().ratelimit
        # A changed signature shows here, at start-up, and not in the middle of a request.
        inspect.signature(self._authenticate).bind("request", "content")
        inspect.signature(self._post).bind(destination="", path="", data={}, timeout=0, ignore_backoff=True)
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

    async def post(self, destination: str, path: str, content: dict[str, Any]) -> Any:
        # Otherwise one failure of ours would stop all of Synapse's traffic to that server for ten minutes.
        return await self._post(
            destination=destination, path=path, data=content, timeout=_TIMEOUT_MS, ignore_backoff=True
        )
