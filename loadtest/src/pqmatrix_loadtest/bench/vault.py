"""The vault's steps, against the same design with RSA-OAEP."""

import os
from collections.abc import Iterator

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.kdf.pbkdf2 import PBKDF2HMAC

from pqmatrix._core import Keyring, Vault
from pqmatrix._types import ML_KEMS, SUITES

from . import kems
from .measure import check, microseconds
from .options import Options
from .report import Row, Table

_SECRET = "correct horse battery staple"
_MAX_METADATA = 65_535
_OAEP = padding.OAEP(padding.MGF1(hashes.SHA256()), hashes.SHA256(), None)
# Stock secret storage uses PBKDF2-SHA512, and leaves the count to the client.
_PBKDF2_ROUNDS = 500_000


def run(options: Options) -> Iterator[Table]:
    data = os.urandom(options.vault_bytes)
    baseline = Row({"scheme": "RSA-2048-OAEP"}, _rsa(2048, data, options))
    rows = [baseline, Row({"scheme": "RSA-4096-OAEP"}, _rsa(4096, data, options), baseline)]
    rows += [Row({"scheme": n}, _vault(n, data, options), baseline) for n in ML_KEMS]
    notes = [
        "Encapsulate and decapsulate are the KEM alone. Wrap and unwrap use a recovery key.",
        f"Encrypt and decrypt take {len(data):,} bytes, and include the key transport: X25519 with ML-KEM, or RSA.",
    ]
    yield Table("vault", "The vault", rows, notes)
    yield _passphrase(options)


def _vault(name: str, data: bytes, options: Options) -> dict[str, float]:
    suite = SUITES[name]
    keyring, _ = Keyring.create("@user:module.test", "DEVICE", None)
    vault = Vault.generate(suite)
    slot, writer = vault.lock(_SECRET, False), keyring.vault_writer(vault)
    _, key = keyring.create_outbound()
    entries = [(data[start : start + _MAX_METADATA], key.blob) for start in range(0, len(data), _MAX_METADATA)]
    parcel = keyring.vault_pack(writer, entries)
    opened = keyring.vault_unpack(Vault.unlock(slot, _SECRET, suite), parcel)
    check(b"".join(entry[0] for entry in opened if entry) == data, f"the {name} vault lost data")
    kem = kems.measure(kems.core_kem(name), options)
    return {
        "encapsulate_us": kem["encapsulate_us"],
        "decapsulate_us": kem["decapsulate_us"],
        "wrap_us": microseconds(lambda: vault.lock(_SECRET, False), options),
        "unwrap_us": microseconds(lambda: Vault.unlock(slot, _SECRET, suite), options),
        "encrypt_us": microseconds(lambda: keyring.vault_pack(writer, entries), options),
        "decrypt_us": microseconds(lambda: keyring.vault_unpack(vault, parcel), options),
        "wrapped_key_bytes": len(slot),
        "overhead_bytes": len(parcel) - len(data),
    }


def _rsa(bits: int, data: bytes, options: Options) -> dict[str, float]:
    private = rsa.generate_private_key(65537, bits)
    public = private.public_key()
    master = private.private_bytes(
        serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )

    def wrapping_key(salt: bytes) -> AESGCM:
        return AESGCM(HKDF(hashes.SHA256(), 32, salt, None).derive(_SECRET.encode()))

    def wrap() -> tuple[bytes, bytes]:
        nonce = os.urandom(12)
        return nonce, wrapping_key(nonce).encrypt(nonce, master, None)

    def unwrap(nonce: bytes, wrapped: bytes) -> object:
        # The AEAD vouches for the key, and testing its primes would take far longer than all the rest.
        opened = wrapping_key(nonce).decrypt(nonce, wrapped, None)
        return serialization.load_der_private_key(opened, None, unsafe_skip_rsa_key_validation=True)

    def encrypt() -> tuple[bytes, bytes]:
        key = os.urandom(32)
        return public.encrypt(key, _OAEP), AESGCM(key).encrypt(bytes(12), data, None)

    def decrypt(transported: bytes, body: bytes) -> bytes:
        return AESGCM(private.decrypt(transported, _OAEP)).decrypt(bytes(12), body, None)

    slot, parcel = wrap(), encrypt()
    check(decrypt(*parcel) == data, "the RSA vault lost data")
    return {
        "encapsulate_us": microseconds(lambda: public.encrypt(os.urandom(32), _OAEP), options),
        "decapsulate_us": microseconds(lambda: private.decrypt(parcel[0], _OAEP), options),
        "wrap_us": microseconds(wrap, options),
        "unwrap_us": microseconds(lambda: unwrap(*slot), options),
        "encrypt_us": microseconds(encrypt, options),
        "decrypt_us": microseconds(lambda: decrypt(*parcel), options),
        "wrapped_key_bytes": sum(map(len, slot)),
        "overhead_bytes": sum(map(len, parcel)) - len(data),
    }


def _passphrase(options: Options) -> Table:
    def pbkdf2() -> bytes:
        return PBKDF2HMAC(hashes.SHA512(), 32, os.urandom(32), _PBKDF2_ROUNDS).derive(_SECRET.encode())

    vault = Vault.generate(SUITES["ML-KEM-1024"])
    argon2id = microseconds(lambda: vault.lock(_SECRET, True), options)
    baseline = Row(
        {"function": f"PBKDF2-SHA512, {_PBKDF2_ROUNDS:,} rounds"}, {"derive_ms": microseconds(pbkdf2, options) / 1000}
    )
    rows = [baseline, Row({"function": "Argon2id"}, {"derive_ms": argon2id / 1000}, baseline)]
    notes = ["Slow on purpose, and the same for every KEM. The Argon2id row includes one wrap."]
    return Table("passphrase", "Passphrase derivation", rows, notes)
