"""Takes a login to a signed device with a vault, all under one recovery key. Each step can be repeated."""

from dataclasses import dataclass

from .._recovery_key import read_recovery_key
from .._types import CrossSigningError, VaultError
from .backup.vault import Vault
from .base.flows import Flow
from .context import Part
from .cross_signing.key_box import KeyBoxes
from .cross_signing.signing import CrossSigning, Order
from .identities.device_lists import DeviceLists
from .identities.people import People
from .prekeys.publisher import Publisher
from .store.people import Proof


@dataclass
class SetUp(Part):
    _people: People
    _device_lists: DeviceLists
    _publisher: Publisher
    _boxes: KeyBoxes
    _cross_signing: CrossSigning
    _vault: Vault

    def is_done(self) -> Flow[bool]:
        published, own = (yield from self._cross_signing.published()), self._people.own
        if not (own and own.proof == Proof.COMPARED and own.master == published.master_key and not own.has_changed):
            return False
        is_certified = own.ml_dsa == self._state.certified_by != b"" and not self._state.announcement_due
        is_signed = published.is_device_signed and is_certified and self._state.user_signing_key is not None
        return is_signed and ((yield from self._vault.exists()) is None or self._vault.is_connected)

    def has_recovery_key(self, *, vault_only: bool) -> Flow[bool]:
        """Whether a vault or an earlier set-up has given the account its one key."""
        if (yield from self._vault.exists()):
            return True
        return not vault_only and (yield from self._boxes.open([])).has_recovery_slot

    def run(self, key: str, account_key: str | None, password: str | None, *, replace: bool) -> Flow[int | None]:
        """Returns how many room keys the vault gave, or None if the server offers no vault."""
        if not read_recovery_key(key):
            raise CrossSigningError("That is no recovery key, or has a typing error. It is PQV1 and 52 more characters")
        yield from self._publisher.publish_identity()
        has_vault = yield from self._vault.exists()
        yield from self._check(key, has_vault=bool(has_vault), is_new=replace or bool(account_key))
        yield from self._cross_signing.sign_device(Order(account_key, key, password, replace=replace))
        yield from self._device_lists.refresh([self._context.me.user_id])
        if has_vault:
            return (yield from self._vault.restore(key))
        if has_vault is None:
            return None
        yield from self._vault.create(None, key)
        return 0

    def _check(self, key: str, *, has_vault: bool, is_new: bool) -> Flow[None]:
        """The key has no checksum, so one with a typing error must be caught before anything is locked with it."""
        if has_vault:
            try:
                yield from self._vault.check_recovery_key(key)
            except VaultError:
                raise CrossSigningError("Wrong recovery key: it does not open this account's vault") from None
        elif not is_new and (box := (yield from self._boxes.open([key]))).has_recovery_slot and not box.opened:
            raise CrossSigningError("Wrong recovery key for this account")
