"""The client's methods for the vault."""

import asyncio
from typing import TypeVar

from .._machine import Flow, RequestFailed, limits, logger
from .._types import StoreError, VaultError, VaultStatus
from .access import MachineAccess

T = TypeVar("T")

_CAUSES = {
    "ORG.PQMATRIX.VAULT_EXISTS": "This account already has a vault; restore it or delete it",
    "ORG.PQMATRIX.VAULT_REPLACED": "The server shows another vault: its key has been swapped or replaced",
    "ORG.PQMATRIX.VAULT_FULL": "The vault has reached its quota; the keys that do not fit wait on this device",
    "M_NOT_FOUND": "The vault has been deleted",
}


class VaultMethods(MachineAccess):
    """Each raises `VaultError` on failure. A `secret` is the passphrase or the recovery key."""

    async def vault_create(self, passphrase: str | None = None) -> str:
        """Make the account's vault, and return its recovery key. From now on this device backs its keys up."""
        return await self._run_vault(self._online().machine.backup.create(passphrase))

    async def vault_restore(self, secret: str) -> int:
        """Take every room key from the vault, and return how many. From now on this device backs its keys up."""
        return await self._run_vault(self._online().machine.backup.restore(secret))

    async def vault_change_passphrase(self, secret: str, new_passphrase: str | None) -> None:
        """With None, only the recovery key opens the vault."""
        await self._run_vault(self._online().machine.backup.change_passphrase(secret, new_passphrase))

    async def vault_back_up(self) -> None:
        """Upload now the keys that would go within a minute."""
        await self._run_vault(self._online().machine.backup.back_up())

    async def vault_delete(self) -> None:
        """Delete the vault with all its keys. Devices keep their own."""
        await self._run_vault(self._online().machine.backup.delete())

    async def vault_status(self) -> VaultStatus:
        return await self._run_vault(self._online().machine.backup.status())

    async def _last_backup(self) -> None:
        """A short-lived program ends before the next backup is due. What fails here waits in the store."""
        if not (self._crypto and self.logged_in and self._crypto.machine.is_open):
            return
        try:
            if self._crypto.machine.backup.is_connected and self._crypto.machine.backup.pending_keys:
                async with asyncio.timeout(limits.LAST_BACKUP_TIMEOUT / limits.SECOND):
                    await self.vault_back_up()
        except (StoreError, TimeoutError, VaultError) as error:
            logger.warning("The latest room keys are not in the vault: %r", error)

    async def _run_vault(self, flow: Flow[T]) -> T:
        try:
            return await self._online().driver.run(flow)
        except RequestFailed as error:
            raise VaultError(_CAUSES.get(error.errcode, str(error))) from error
