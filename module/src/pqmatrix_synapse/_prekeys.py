"""One-time prekeys and rotating keys.

Every upload carries a serial number, and one that is not above the device's last is ignored. That is
why a retry is harmless and a claimed key never comes back, with no record of claimed keys.
"""

from synapse.module_api.errors import Codes, SynapseError

from . import _devices
from ._devices import Address
from ._messages import Claim, Empty, KeyCount, Keys, KeyUpload, Retire, RotatingQuery
from ._sql import Transaction, marks

_ONE_TIME_PREFIX = b"\x01\x01"
_ROTATING_PREFIX = b"\x01\x02"
_KEY_ID = slice(2, 10)


def upload(txn: Transaction, caller: Address, request: KeyUpload) -> KeyCount:
    _check(request)
    device = _devices.register(txn, caller)
    if _raise_serial(txn, device, request.serial):
        if keys := request.one_time_keys:
            txn.run(
                "INSERT INTO pqmatrix_one_time_keys (device, serial, key_size, remaining, keys) VALUES (?, ?, ?, ?, ?)",
                *(device, request.serial, len(keys[0]), len(keys), b"".join(keys)),
            )
        if key := request.rotating_key:
            txn.run(
                "UPDATE pqmatrix_devices SET rotating_key_id = ?, rotating_key = ? WHERE id = ?",
                key[_KEY_ID],
                key,
                device,
            )
    return _count(txn, device)


def retire(txn: Transaction, caller: Address, request: Retire) -> KeyCount:
    device = _devices.register(txn, caller)
    _raise_serial(txn, device, request.through)
    txn.run("DELETE FROM pqmatrix_one_time_keys WHERE device = ? AND serial <= ?", device, request.through)
    return _count(txn, device)


def count(txn: Transaction, caller: Address, _: Empty) -> KeyCount:
    device = _devices.find(txn, [caller]).get(caller)
    return KeyCount(0, 0, None) if device is None else _count(txn, device)


def claim(txn: Transaction, _: Address, request: Claim) -> Keys:
    """Give out each device's oldest one-time key or, when it has none, its rotating key."""
    if len(set(request.devices)) != len(request.devices):
        raise SynapseError(400, "A claim may name each device only once", Codes.INVALID_PARAM)
    # Waiting for the lock, where SKIP LOCKED would not, is what keeps the rotating key a last resort.
    devices = _devices.find(txn, request.devices, lock=True)
    ids = list(devices.values())
    keys = dict(
        txn.run(
            f"""UPDATE pqmatrix_one_time_keys SET remaining = remaining - 1 WHERE (device, serial) IN (
                    SELECT device, MIN(serial) FROM pqmatrix_one_time_keys WHERE device IN {marks(ids)} GROUP BY device
                ) RETURNING device, substr(keys, remaining * key_size + 1, key_size)""",
            *ids,
        )
    )
    txn.run(f"DELETE FROM pqmatrix_one_time_keys WHERE device IN {marks(ids)} AND remaining = 0", *ids)
    if starved := [device for device in ids if device not in keys]:
        keys.update(txn.run(f"SELECT id, rotating_key FROM pqmatrix_devices WHERE id IN {marks(starved)}", *starved))
    return Keys([keys.get(devices.get(Address(*address))) for address in request.devices])


def rotating(txn: Transaction, _: Address, request: RotatingQuery) -> Keys:
    devices = _devices.find(txn, [entry[:2] for entry in request.devices])
    ids = list(devices.values())
    keys = dict(txn.run(f"SELECT id, rotating_key FROM pqmatrix_devices WHERE id IN {marks(ids)}", *ids))
    found = [(keys.get(devices.get(Address(user, device))), known) for user, device, known in request.devices]
    return Keys([True if key and key[_KEY_ID] == known else key for key, known in found])


def _check(request: KeyUpload) -> None:
    keys = request.one_time_keys
    if request.rotating_key and not request.rotating_key.startswith(_ROTATING_PREFIX):
        problem = "rotating_key is not a version 1 rotating key"
    elif not all(key.startswith(_ONE_TIME_PREFIX) for key in keys):
        problem = "one_time_keys holds something other than a version 1 one-time key"
    elif len({len(key) for key in keys}) > 1:
        problem = "one_time_keys mixes keys of different sizes"
    elif len({key[_KEY_ID] for key in keys}) != len(keys):
        problem = "one_time_keys repeats a key id"
    else:
        return
    raise SynapseError(400, problem, Codes.INVALID_PARAM)


def _raise_serial(txn: Transaction, device: int, serial: int) -> bool:
    return bool(
        txn.run(
            "UPDATE pqmatrix_devices SET serial = ? WHERE id = ? AND serial < ? RETURNING id", serial, device, serial
        )
    )


def _count(txn: Transaction, device: int) -> KeyCount:
    [row] = txn.run(
        """SELECT serial, (SELECT COALESCE(SUM(remaining), 0) FROM pqmatrix_one_time_keys WHERE device = id),
           rotating_key_id FROM pqmatrix_devices WHERE id = ?""",
        device,
    )
    return KeyCount(*row)
