"""The client's methods for cross-signing."""

import asyncio

from .._machine.base.flows import RequestFailed
from .._types import CrossSigningError
from .access import MachineAccess


class CrossSigningMethods(MachineAccess):
    """Each raises `CrossSigningError` on failure."""

    async def is_cross_signed(self) -> bool:
        """Whether the account's published cross-signing keys have signed this device's present keys."""
        machine, driver, _ = self._online()
        try:
            return (await driver.run(machine.cross_signing.published())).is_device_signed
        except RequestFailed as error:
            raise CrossSigningError(str(error)) from error

    async def cross_sign(
        self,
        recovery_key: str | None = None,
        *,
        renew: bool = False,
        replace: bool = False,
        password: str | None = None,
    ) -> str | None:
        """Sign this device with the account's cross-signing keys, which are made if there are none.

        Args:
            recovery_key: The account's recovery key or security phrase, if it has one. It is not the vault's.
            renew: Make a new self-signing key, for a device that was cross-signed before its upgrade to pqmatrix.
                The master key stays, and the user's other devices are signed again.
            replace: Make new keys although there are some. Everyone must then verify the user again.
            password: The account's, which servers ask for before they renew or replace keys.

        Returns the account's recovery key if a new one was made. Show it once: it is stored nowhere.
        """
        try:
            return await self._cross_sign(recovery_key, renew, replace, password)
        except RequestFailed as error:
            raise CrossSigningError(str(error)) from error

    async def _cross_sign(
        self, recovery_key: str | None, renew: bool, replace: bool, password: str | None
    ) -> str | None:
        machine, driver, _ = self._online()
        await driver.run(machine.publish_identity())
        published = await driver.run(machine.cross_signing.published())
        if published.is_device_signed and not (renew or replace):
            return None
        if renew and not published.master_key:
            raise CrossSigningError("The account has no cross-signing keys to renew")
        storage = await driver.run(machine.cross_signing.storage.find())
        unlocked = await asyncio.to_thread(storage.unlock, recovery_key) if storage and recovery_key else None
        if not (replace or unlocked):
            if storage:
                raise CrossSigningError("The account has a recovery key, which is needed to sign this device")
            if published.master_key:
                raise CrossSigningError(
                    "The account has cross-signing keys but no recovery key; make one on a device that holds them"
                )
        if unlocked and published.master_key and not replace:
            signing = machine.cross_signing
            await driver.run(
                signing.renew(published, unlocked, password)
                if renew
                else signing.sign_with_stored_key(published, unlocked)
            )
            return None
        # Without the password, the server itself refuses to replace keys that appeared meanwhile.
        return await driver.run(machine.cross_signing.create(unlocked, password if replace else None))
