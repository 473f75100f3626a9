"""Ties stored keys to the identity that a device has now.

No callback reports a deleted device and device ids can be reused, so every look-up compares our row
with Synapse's own copy of the device keys.
"""

import hashlib
import json
from collections.abc import Iterable
from typing import NamedTuple

from synapse.module_api.errors import Codes, SynapseError

from ._sql import Transaction, flatten, marks, tuples

IDENTITY_FIELD = "org.pqmatrix.identity"


class Address(NamedTuple):
    user_id: str
    device_id: str


def identity_of(key_json: str) -> bytes | None:
    """A hash of the keys in a post-quantum device's device keys."""
    device_keys = json.loads(key_json)
    if IDENTITY_FIELD not in device_keys:
        return None
    keys = json.dumps([device_keys.get("keys"), device_keys[IDENTITY_FIELD]], sort_keys=True)
    return hashlib.sha256(keys.encode()).digest()[:16]


def find(txn: Transaction, addresses: Iterable[tuple[str, str]], *, lock: bool = False) -> dict[Address, int]:
    """The row ids of those devices that are live. Locking in id order keeps bulk requests from deadlocking."""
    wanted = list(set(addresses))
    if not wanted:
        return {}
    rows = txn.run(
        f"""WITH wanted (user_id, device_id) AS (VALUES {tuples(wanted)})
            SELECT ours.id, user_id, device_id, identity, key_json FROM wanted
            JOIN pqmatrix_devices AS ours USING (user_id, device_id)
            JOIN e2e_device_keys_json USING (user_id, device_id)
            ORDER BY ours.id {"FOR UPDATE OF ours" if lock and txn.is_postgres else ""}""",
        *flatten(wanted),
    )
    return {
        Address(user_id, device_id): row_id
        for row_id, user_id, device_id, identity, key_json in rows
        if identity == identity_of(key_json)
    }


def register(txn: Transaction, caller: Address) -> int:
    """Lock the caller's row, after making it anew if it is missing or belongs to an earlier identity."""
    published = txn.run("SELECT key_json FROM e2e_device_keys_json WHERE user_id = ? AND device_id = ?", *caller)
    identity = identity_of(published[0][0]) if published else None
    if identity is None:
        raise SynapseError(403, f"Upload device keys with {IDENTITY_FIELD} to /keys/upload first", Codes.FORBIDDEN)
    outdated = txn.run(
        "SELECT id FROM pqmatrix_devices WHERE user_id = ? AND device_id = ? AND identity != ?", *caller, identity
    )
    forget(txn, flatten(outdated))
    [(row_id,)] = txn.run(
        """INSERT INTO pqmatrix_devices (user_id, device_id, identity, serial, updated_ts) VALUES (?, ?, ?, 0, ?)
           ON CONFLICT (user_id, device_id) DO UPDATE SET updated_ts = excluded.updated_ts RETURNING id""",
        *caller,
        identity,
        txn.now,
    )
    return int(row_id)


def forget(txn: Transaction, row_ids: list[object]) -> None:
    if row_ids:
        txn.run(f"DELETE FROM pqmatrix_devices WHERE id IN {marks(row_ids)}", *row_ids)
        for table in ("pqmatrix_one_time_keys", "pqmatrix_ciphertexts"):
            txn.run(f"DELETE FROM {table} WHERE device IN {marks(row_ids)}", *row_ids)
