"""Gets remote devices' keys from their own servers' modules, and answers such requests.

The bodies are those of the client endpoints, as JSON, since that is what Matrix signs.
"""

import logging
import re
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
from synapse.module_api import ModuleApi, SynapseRequest, make_deferred_yieldable, run_in_background
from synapse.module_api.errors import Codes, SynapseError
from twisted.internet.defer import gatherResults

from . import _metrics
from ._config import Config
from ._database import Database
from ._devices import Address
from ._messages import Claim, KemData, Keys, RotatingQuery
from ._private import FederationTransport
from ._rates import HourlyLimiter
from ._routes import PREFIX, Route

logger = logging.getLogger(__name__)
# How long a server is left to the stock route: one without the module, and one that did not answer.
_ABSENT_MS = 3600 * 1000
_DOWN_MS = 60 * 1000
_MAX_PAUSED = 10_000
# Bounds the connections that one client request can open. The rest take the stock route.
_MAX_SERVERS = 100
# Odd names take the stock route: a request that they spoiled would pause the server for everyone.
_USER_ID = re.compile(r"@[!-9;-~]{1,255}:((?:[A-Za-z0-9.-]{1,255}|\[[0-9A-Fa-f:.]{2,45}\])(?::\d{1,5})?)", re.ASCII)
_DEVICE_ID = re.compile(r"[ -~]{1,255}")


class _RemoteKeys(msgspec.Struct):
    keys: list[KemData | bool | None]


class Federation:
    def __init__(self, api: ModuleApi, config: Config, database: Database, transport: FederationTransport) -> None:
        self._api = api
        self._database = database
        self._transport = transport
        self._claims = HourlyLimiter()
        self._claims_per_pair = config.max_claims_per_hour_per_pair
        self._paused_until: OrderedDict[str, int] = OrderedDict()

    async def complete(self, caller: Address, endpoint: str, request: Claim | RotatingQuery, answer: Keys) -> None:
        """Fill in the keys of remote devices. Where that fails they stay nil."""
        positions: defaultdict[str, list[int]] = defaultdict(list)
        now = self._api.get_current_time_msec()
        devices: Sequence[Any] = request.devices
        for position, device in enumerate(devices):
            user = _USER_ID.fullmatch(device[0])
            server = user[1] if user and _DEVICE_ID.fullmatch(device[1]) else self._api.server_name
            if server == self._api.server_name or self._paused_until.get(server, 0) > now:
                continue
            # The other server sees only us, so one user must not use up what it allows all of ours.
            if isinstance(request, RotatingQuery) or self._claims.take(
                now, {(caller.user_id, device): self._claims_per_pair}
            ):
                positions[server].append(position)

        async def ask(server: str) -> None:
            keys = await self._ask(server, endpoint, [devices[position] for position in positions[server]])
            for position, key in zip(positions[server], keys, strict=False):
                answer.keys[position] = key or None

        await make_deferred_yieldable(
            gatherResults([run_in_background(ask, server) for server in list(positions)[:_MAX_SERVERS]])
        )

    async def answer(self, request: SynapseRequest, body: bytes, name: str, route: Route) -> Any:
        try:
            content = msgspec.json.decode(body, type=dict[str, Any])
            origin = await self._transport.authenticate(request, content)
            query = msgspec.convert(content, route.body)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise SynapseError(400, f"Bad JSON body: {error}", Codes.BAD_JSON) from error
        with self._transport.rate_limit(origin) as turn:
            await turn
            return msgspec.to_builtins(
                await self._database.run(name, route.handler, Address(origin, ""), query, caller=origin)
            )

    async def _ask(self, server: str, endpoint: str, devices: list[Any]) -> list[bytes | bool | None]:
        try:
            answer = await self._transport.post(
                server, f"{PREFIX}/federation/{endpoint}", {"devices": msgspec.to_builtins(devices)}
            )
            keys = msgspec.convert(answer, _RemoteKeys).keys
        except Exception as error:
            is_absent = getattr(error, "code", None) in (403, 404, 405) or isinstance(error, msgspec.ValidationError)
            logger.info("Leaving %r to the stock route for a while: %r", server, error)
            _metrics.federation_requests.labels("absent" if is_absent else "failed").inc()
            self._paused_until[server] = self._api.get_current_time_msec() + (_ABSENT_MS if is_absent else _DOWN_MS)
            while len(self._paused_until) > _MAX_PAUSED:
                self._paused_until.popitem(last=False)
            return []
        _metrics.federation_requests.labels("answered").inc()
        return keys
