"""Each user's key backup: a record and a log of parcels, all opaque to the server.

A request names the vault that it means, so that a device never writes to one that replaced its own.
"""

from bisect import bisect_right
from itertools import accumulate

from synapse.module_api.errors import Codes, SynapseError

from . import _metrics
from ._config import Config
from ._devices import Address
from ._messages import (
    Empty,
    ParcelPage,
    ParcelQuery,
    ParcelUpload,
    Vault,
    VaultInfo,
    VaultName,
    VaultRecord,
    VaultTotals,
)
from ._sql import Transaction

# Larger than any parcel, so a page always makes progress.
_PAGE_BYTES = 2 * 1024 * 1024
_PAGE_PARCELS = 1000


class Vaults:
    def __init__(self, config: Config) -> None:
        self._quota = config.max_vault_bytes_per_user

    def info(self, txn: Transaction, caller: Address, _: Empty) -> VaultInfo:
        return VaultInfo(_find(txn, caller.user_id), self._quota)

    def create(self, txn: Transaction, caller: Address, request: VaultRecord) -> Empty:
        _lock(txn, caller.user_id)
        vault = _find(txn, caller.user_id)
        if vault is None:
            row = (caller.user_id, request.id, request.record, 0, 0)
            txn.insert("pqmatrix_vaults (user_id, id, record, parcels, size)", [row])
        elif vault.id != request.id:
            raise SynapseError(409, "You already have a vault; open it or delete it", "ORG.PQMATRIX.VAULT_EXISTS")
        return Empty()

    def update(self, txn: Transaction, caller: Address, request: VaultRecord) -> Empty:
        _hold(txn, caller.user_id, request.id)
        txn.run("UPDATE pqmatrix_vaults SET record = ? WHERE user_id = ?", request.record, caller.user_id)
        return Empty()

    def delete(self, txn: Transaction, caller: Address, request: VaultName) -> Empty:
        _hold(txn, caller.user_id, request.id)
        forget(txn, caller.user_id)
        return Empty()

    def upload(self, txn: Transaction, caller: Address, request: ParcelUpload) -> VaultTotals:
        vault = _hold(txn, caller.user_id, request.id)
        # Parcels are never deleted singly, so their count is also the last serial.
        serial, size = vault.parcels + 1, vault.size + len(request.parcel)
        if size > self._quota:
            _metrics.vault_parcels.labels("refused").inc()
            raise SynapseError(
                413,
                f"This would take your vault past this server's quota of {self._quota} bytes. What it holds is kept",
                "ORG.PQMATRIX.VAULT_FULL",
            )
        txn.insert("pqmatrix_vault_parcels (user_id, serial, parcel)", [(caller.user_id, serial, request.parcel)])
        txn.run("UPDATE pqmatrix_vaults SET parcels = ?, size = ? WHERE user_id = ?", serial, size, caller.user_id)
        _metrics.vault_parcels.labels("stored").inc()
        return VaultTotals(serial, size)

    def fetch(self, txn: Transaction, caller: Address, request: ParcelQuery) -> ParcelPage:
        vault = _hold(txn, caller.user_id, request.id)
        page = "FROM pqmatrix_vault_parcels WHERE user_id = ? AND serial > ? ORDER BY serial LIMIT ?"
        # Both databases know a value's length without reading it.
        sizes = txn.run(f"SELECT length(parcel) {page}", caller.user_id, request.after, _PAGE_PARCELS)
        count = bisect_right(list(accumulate(size for (size,) in sizes)), _PAGE_BYTES)
        parcels = txn.run(f"SELECT serial, parcel {page}", caller.user_id, request.after, count)
        return ParcelPage(parcels, more=request.after + count < vault.parcels)


def forget(txn: Transaction, user_id: str) -> None:
    _lock(txn, user_id)
    for table in ("pqmatrix_vaults", "pqmatrix_vault_parcels"):
        txn.run(f"DELETE FROM {table} WHERE user_id = ?", user_id)


def _lock(txn: Transaction, user_id: str) -> None:
    """Held until the commit, which keeps the quota exact and the serials in commit order across workers."""
    txn.lock(f"vault {user_id}")


def _find(txn: Transaction, user_id: str) -> Vault | None:
    rows = txn.run("SELECT id, record, parcels, size FROM pqmatrix_vaults WHERE user_id = ?", user_id)
    return Vault(*rows[0]) if rows else None


def _hold(txn: Transaction, user_id: str, vault_id: bytes) -> Vault:
    """Lock the user's vault, which must be the one named."""
    _lock(txn, user_id)
    vault = _find(txn, user_id)
    if vault is None:
        raise SynapseError(404, "You have no vault", Codes.NOT_FOUND)
    if vault.id != vault_id:
        raise SynapseError(409, "Your vault was replaced; open the new one", "ORG.PQMATRIX.VAULT_REPLACED")
    return vault
