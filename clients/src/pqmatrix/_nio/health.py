"""What the command and the chat need of the machine, beyond the public client."""

from contextlib import suppress
from dataclasses import dataclass

import nio

from .._machine.base import wire
from .._machine.base.flows import RequestFailed
from .._machine.homeserver.module_api import PREFIX
from .._types import Blocker, VaultError
from .client import AsyncClient
from .failures import as_response
from .failures import http_status as http_status

MODULE_PATH = PREFIX


@dataclass(frozen=True)
class PrekeyHealth:
    one_time_keys: int = 0
    # Why senders cannot rely on this device's post-quantum prekeys, if they cannot.
    fault: str | None = None


async def prekey_health(client: AsyncClient) -> PrekeyHealth:
    """Publishes what is due, whatever the back-off says, and then asks the server what it holds."""
    machine, driver, _ = client._online()
    try:
        await driver.run(machine.publisher.publish())
        if machine.module.is_present:
            held = await driver.run(machine.module.count())
            count, is_current = held.one_time_keys, held.rotating_key_id == machine.prekeys.rotating.id
        else:
            stock = machine.publisher.stock
            count, is_current = (stock.counts or {}).get(wire.ONE_TIME_ALGORITHM, 0), stock.has_rotating_key
    except RequestFailed as error:
        return PrekeyHealth(fault=str(error))
    return PrekeyHealth(count, None if is_current else "the server lacks this device's rotating key")


async def query_devices(client: AsyncClient) -> nio.KeysQueryResponse | nio.KeysQueryError:
    """`keys_query`, and our own other devices too, which it covers only once we are in an encrypted room."""
    machine, driver, _ = client._online()
    machine.device_lists.mark_stale([client.user_id])
    try:
        await driver.run(machine.device_lists.refresh([client.user_id]))
    except RequestFailed as error:
        return as_response(nio.KeysQueryError, error)
    return await client.keys_query()


async def deliver_owed_keys(client: AsyncClient) -> list[Blocker]:
    """Tries once more. Returns who is still owed a key of ours, also in rooms that we have left."""
    machine, driver, _ = client._online()
    return await driver.run(machine.deliver_owed_keys())


async def unsaved_keys(client: AsyncClient) -> int:
    """Backs up now. Returns how many room keys the vault still lacks, or 0 if this device never used one."""
    with suppress(VaultError):
        await client.vault_back_up()
    return client._online().machine.vault.pending_keys
