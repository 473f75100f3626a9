"""The admin API. It lies outside /_matrix, so the usual proxy rules do not expose it."""

from typing import Any

from synapse.module_api import DirectServeJsonResource, ModuleApi, SynapseRequest
from synapse.module_api.errors import Codes, SynapseError

from ._clean_up import CleanUp
from ._database import Database
from ._resource import target_of, unrecognized
from ._status import status

ADMIN_PREFIX = "/_synapse/pqmatrix/v1"


class AdminResource(DirectServeJsonResource):
    isLeaf = True

    def __init__(self, api: ModuleApi, database: Database, clean_up: CleanUp) -> None:
        super().__init__()
        self._api = api
        self._database = database
        self._clean_up = clean_up

    async def _async_render(self, request: SynapseRequest) -> tuple[int, Any]:
        requester = await self._api.get_user_by_req(request)
        # The scope is how Matrix Authentication Service marks an admin.
        if not ("urn:synapse:admin:*" in requester.scope or await self._api.is_user_admin(requester.user.to_string())):
            raise SynapseError(403, "You are not a server admin", Codes.FORBIDDEN)
        match target_of(request):
            case "GET", "status":
                return 200, await self._database.run("status", status)
            case "POST", "sweep":
                return 200, {"removed_devices": await self._clean_up.sweep()}
        raise unrecognized()
