"""HTTP: authentication, MessagePack bodies and Matrix-style errors."""

from typing import Any

import msgspec
from synapse.http.server import finish_request, set_cors_headers
from synapse.module_api import DirectServeJsonResource, ModuleApi, SynapseRequest
from synapse.module_api.errors import Codes, SynapseError

from ._database import Database
from ._devices import Address
from ._routes import CAPABILITIES, ROUTES

# A room's worth of ML-KEM-1024 ciphertexts is 1.7 MB.
_MAX_BODY_BYTES = 4 * 1024 * 1024


class ClientResource(DirectServeJsonResource):
    isLeaf = True

    def __init__(self, api: ModuleApi, database: Database) -> None:
        super().__init__()
        self._api = api
        self._database = database

    async def _async_render(self, request: SynapseRequest) -> tuple[int, Any]:
        path = b"/".join(request.postpath or []).decode(errors="replace")
        method = request.method.decode(errors="replace")
        if (method, path) == ("GET", "capabilities"):
            await self._database.ready()
            return 200, CAPABILITIES
        route = ROUTES.get(path)
        if route is None or route.method != method:
            status = 405 if route or path == "capabilities" else 404
            raise SynapseError(status, "Unrecognized request", Codes.UNRECOGNIZED)
        request.request_metrics.name = name = path.replace("/", "_")
        caller = await self._authenticate(request)
        body = _read_body(request, route.body) if method == "POST" else route.body()
        return 200, await self._database.run(name, route.handler, caller, body)

    async def _authenticate(self, request: SynapseRequest) -> Address:
        requester = await self._api.get_user_by_req(request)
        if requester.device_id is None:
            raise SynapseError(403, "This endpoint needs an access token that belongs to a device", Codes.FORBIDDEN)
        return Address(requester.user.to_string(), requester.device_id)

    def _send_response(self, request: SynapseRequest, code: int, response_object: Any) -> None:
        if not isinstance(response_object, msgspec.Struct):
            super()._send_response(request, code, response_object)
        elif not request._disconnected:
            body = msgspec.msgpack.encode(response_object)
            request.setHeader(b"Content-Type", b"application/msgpack")
            request.setHeader(b"Content-Length", b"%d" % len(body))
            request.setHeader(b"Cache-Control", b"no-store")
            set_cors_headers(request)
            request.write(body)
            finish_request(request)


def _read_body(request: SynapseRequest, shape: type[msgspec.Struct]) -> msgspec.Struct:
    body = request.content.read(_MAX_BODY_BYTES + 1) if request.content else b""
    if len(body) > _MAX_BODY_BYTES:
        raise SynapseError(413, f"The body is over {_MAX_BODY_BYTES} bytes", Codes.TOO_LARGE)
    try:
        return msgspec.msgpack.decode(body, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise SynapseError(400, f"Bad MessagePack body: {error}", Codes.BAD_JSON) from error
