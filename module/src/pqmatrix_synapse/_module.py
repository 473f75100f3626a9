"""What Synapse loads."""

from typing import Any

import msgspec
from synapse.module_api import ModuleApi
from synapse.module_api.errors import ConfigError

from ._ciphertexts import expire_rosters
from ._database import Database
from ._resource import ClientResource
from ._routes import PREFIX

_HOUR_MS = 3600 * 1000


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Module:
    def __init__(self, config: Config, api: ModuleApi) -> None:
        database = Database(api)
        api.register_web_resource(PREFIX, ClientResource(api, database))
        api.delayed_background_call(0, database.ready, desc="pqmatrix_migrate")
        api.looping_background_call(database.run, _HOUR_MS, "expire", expire_rosters, desc="pqmatrix_expire")

    @staticmethod
    def parse_config(config: dict[str, Any]) -> Config:
        try:
            return msgspec.convert(config, Config)
        except msgspec.ValidationError as error:
            raise ConfigError(str(error)) from error
