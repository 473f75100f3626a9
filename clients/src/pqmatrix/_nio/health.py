"""What `pqmatrix doctor` needs to know of the machine."""

from dataclasses import dataclass

from .._machine import wire
from .._machine.http import RequestFailed
from .._machine.module_api import PREFIX
from .client import AsyncClient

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
