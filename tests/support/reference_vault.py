"""The vault's part of the second implementation."""

import io
import unicodedata

import msgspec
from cryptography.hazmat.primitives.kdf.argon2 import Argon2id

from support.reference import CIPHERTEXT_LENGTH, check, h, kdf, label, mac, open_aead, open_once, read_var, var


def open_slot(slot, user_id, typed):
    """Returns the master key."""
    check(slot[0] == 1, "slot layout")
    memory, passes, salt = int.from_bytes(slot[1:5]), int.from_bytes(slot[5:9]), slot[9:25]
    text = unicodedata.normalize("NFKC", typed) if memory else typed.replace(" ", "")
    secret = f"{user_id}\0{text}".encode()
    if memory:
        key = Argon2id(salt=salt, length=32, iterations=passes, lanes=4, memory_cost=memory).derive(secret)
    else:
        key = kdf(secret, "vault-slot", salt)
    return open_aead(key, label("vault-slot"), slot[25:])


def vault_secrets(master_key):
    """The X25519 secret, the KEM's suite and seed, and the MAC key."""
    curve, d, z, mac_key = (kdf(master_key, f"vault-{name}", b"") for name in ("x25519", "kem-d", "kem-z", "mac"))
    return curve, (3, d + z), mac_key


def open_parcel(oracles, public, parcel, mac_key=None):
    """Returns each entry's metadata and Megolm key. Reading needs no MAC key."""
    check(public[:2] == b"\1\0" and parcel[0] == 1, "parcel layout")
    end = 33 + CIPHERTEXT_LENGTH[public[34]]
    shared = oracles.dh(parcel[1:33], public[2:34]) + oracles.decapsulate(public[35:], parcel[33:end])
    key = kdf(shared, "vault-parcel", h("vault-parcel", public + parcel[1:end]))
    stream, entries = io.BytesIO(open_once(key, parcel[end:])), []
    while metadata := read_var(stream):
        exported, tag = read_var(stream), stream.read(32)
        check(mac_key is None or mac(mac_key, var(metadata) + var(exported)) == tag, "entry MAC")
        megolm_key = exported[133:165], int.from_bytes(exported[1:5]), exported[5:133]
        entries.append((msgspec.msgpack.decode(metadata), megolm_key))
    return entries
