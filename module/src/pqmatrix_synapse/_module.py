"""What Synapse loads."""

import logging
from typing import Any

import msgspec
from synapse.module_api import ModuleApi
from synapse.module_api.errors import ConfigError

from ._admin import ADMIN_PREFIX, AdminResource
from ._clean_up import CleanUp
from ._config import Config, parse_config
from ._database import Database
from ._federation import Federation
from ._policy import PolicyGuard, require_in_new_room
from ._private import FederationTransport
from ._resource import KeyResource
from ._routes import PREFIX

logger = logging.getLogger(__name__)


class Module:
    def __init__(self, config: Config, api: ModuleApi) -> None:
        database = Database(api)
        clean_up = CleanUp(api, database)
        transport = FederationTransport.connect(api) if config.federation else None
        federation = Federation(api, config, database, transport) if transport else None
        api.register_web_resource(PREFIX, KeyResource(api, config, database, federation))
        api.register_web_resource(ADMIN_PREFIX, AdminResource(api, database, clean_up))
        api.register_third_party_rules_callbacks(
            on_create_room=require_in_new_room if config.new_rooms_required else None,
            on_user_deactivation_status_changed=clean_up.on_deactivation,
        )
        if config.enforce_policy:
            api.register_spam_checker_callbacks(check_event_for_spam=PolicyGuard(api).check_event)
        try:
            api.register_password_auth_provider_callbacks(on_logged_out=clean_up.on_logged_out)
        except ConfigError:
            logger.info("Authentication is delegated, so pqmatrix learns of logouts only in its sweep")
        api.delayed_background_call(0, database.is_ready, desc="pqmatrix_migrate")
        if api.should_run_background_tasks():
            api.looping_background_call(clean_up.sweep, config.sweep_interval_seconds * 1000, desc="pqmatrix_sweep")

    @staticmethod
    def parse_config(config: dict[str, Any]) -> Config:
        try:
            return parse_config(config)
        except msgspec.ValidationError as error:
            raise ConfigError(str(error)) from error
