"""The client's methods for cross-signing."""

from .._machine import RequestFailed
from .._types import CrossSigningError
from .access import MachineAccess


class CrossSigningMethods(MachineAccess):
    """Each raises `CrossSigningError` on failure."""

    async def is_cross_signed(self) -> bool:
        """Whether the account's published cross-signing keys have signed this device's present keys."""
        machine, driver, _ = self._online()
        try:
            return await driver.run(machine.own_keys.is_cross_signed())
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
        machine, driver, _ = self._online()
        try:
            return await driver.run(machine.own_keys.cross_sign(recovery_key, password, renew=renew, replace=replace))
        except RequestFailed as error:
            raise CrossSigningError(str(error)) from error
