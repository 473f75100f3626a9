"""Wrapped PSKs, kept until their recipient acknowledges them, and the rosters of their epochs."""

import hashlib
import json

from . import _devices
from ._devices import Address
from ._messages import Acknowledge, Ciphertext, CiphertextUpload, Empty, Mailbox, Refused, Roster, RosterQuery
from ._sql import Transaction, marks

_PAGE = 100
_ROSTER_LABEL = b"org.pqmatrix.v1.roster\x00"
# An epoch is reused for 7 days at most.
_ROSTER_LIFETIME_MS = 14 * 24 * 3600 * 1000


def upload(txn: Transaction, caller: Address, request: CiphertextUpload) -> Refused:
    devices = _devices.find(txn, [entry[:2] for entry in request.wraps], lock=True)
    # Derived from the sender, so that a retry adds nothing and nobody can displace another's ciphertext.
    ciphertext_id = hashlib.sha256(request.epoch_id + json.dumps(caller).encode()).digest()[:16]
    rows, refused = [], []
    for position, (user_id, device_id, wrap) in enumerate(request.wraps):
        device = devices.get(Address(user_id, device_id))
        if device is None:
            refused.append(position)
        else:
            rows.append((device, ciphertext_id, caller.user_id, request.epoch_id, request.header, wrap, txn.now))
    txn.insert("pqmatrix_ciphertexts (device, id, sender, epoch_id, header, wrap, created_ts)", rows, "DO NOTHING")
    if request.roster:
        roster_hash = hashlib.sha256(_ROSTER_LABEL + request.roster).digest()
        txn.insert(
            "pqmatrix_rosters (hash, sender, roster, updated_ts)",
            [(roster_hash, caller.user_id, request.roster, txn.now)],
            "(hash) DO UPDATE SET updated_ts = excluded.updated_ts",
        )
    return Refused(refused)


def fetch(txn: Transaction, caller: Address, _: Empty) -> Mailbox:
    rows = txn.run(
        "SELECT id, epoch_id, header, wrap FROM pqmatrix_ciphertexts WHERE device = ? ORDER BY created_ts LIMIT ?",
        _devices.find(txn, [caller]).get(caller),
        _PAGE + 1,
    )
    return Mailbox([Ciphertext(*row) for row in rows[:_PAGE]], more=len(rows) > _PAGE)


def acknowledge(txn: Transaction, caller: Address, request: Acknowledge) -> Empty:
    device = _devices.find(txn, [caller]).get(caller)
    txn.run(f"DELETE FROM pqmatrix_ciphertexts WHERE device = ? AND id IN {marks(request.ids)}", device, *request.ids)
    return Empty()


def roster(txn: Transaction, _: Address, request: RosterQuery) -> Roster:
    """The hash is the permission: it reaches a device only in the header of an epoch that it holds."""
    rows = txn.run("SELECT roster FROM pqmatrix_rosters WHERE hash = ?", request.hash)
    return Roster(rows[0][0] if rows else None)


def expire_rosters(txn: Transaction) -> None:
    txn.run("DELETE FROM pqmatrix_rosters WHERE updated_ts < ?", txn.now - _ROSTER_LIFETIME_MS)
