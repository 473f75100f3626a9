"""Connections through an HTTP or SOCKS proxy. nio heeds its `proxy` only in a session that it makes itself."""

from typing import Any

import aiohttp
from aiohttp_socks import ProxyConnectionError, ProxyConnector, ProxyError, ProxyTimeoutError


class ThroughProxy(ProxyConnector):
    async def connect(self, *arguments: Any, **options: Any) -> aiohttp.connector.Connection:
        """A proxy that fails counts as an outage. Nothing else would catch its errors, which are not aiohttp's."""
        try:
            return await super().connect(*arguments, **options)
        except (ProxyConnectionError, ProxyError, ProxyTimeoutError) as error:
            raise aiohttp.ClientConnectionError(str(error)) from error
