"""Each KEM alone, against X25519 used as one."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from pqmatrix import _core, _oqs
from pqmatrix._types import ML_KEMS, SUITES

from .measure import check, microseconds
from .options import Options
from .report import Row, Table

_FAMILIES = ("ML-KEM", "HQC", "FrodoKEM", "BIKE", "sntrup761", "Classic-McEliece")


class Kem(NamedTuple):
    name: str
    library: str
    generate: Callable[[], tuple[bytes, Any]]
    encapsulate: Callable[[bytes], tuple[bytes, bytes]]
    decapsulate: Callable[[Any, bytes], bytes]


def core_kem(name: str) -> Kem:
    generate, encapsulate = partial(_core.kem_generate, SUITES[name]), partial(_core.kem_encapsulate, SUITES[name])
    return Kem(name, "pqmatrix", generate, encapsulate, _core.kem_decapsulate)


def measure(kem: Kem, options: Options) -> dict[str, float]:
    public, secret = kem.generate()
    ciphertext, shared = kem.encapsulate(public)
    check(kem.decapsulate(secret, ciphertext) == shared, f"the two ends of {kem.name} disagree")
    return {
        "encapsulate_us": microseconds(lambda: kem.encapsulate(public), options),
        "decapsulate_us": microseconds(lambda: kem.decapsulate(secret, ciphertext), options),
        # Last, since liboqs replaces the secret in place.
        "keygen_us": microseconds(kem.generate, options),
        "public_key_bytes": len(public),
        "ciphertext_bytes": len(ciphertext),
    }


def run(options: Options) -> Iterator[Table]:
    def row(kem: Kem, baseline: Row | None) -> Row:
        return Row({"kem": kem.name, "library": kem.library}, measure(kem, options), baseline)

    baseline = row(_x25519(), None)
    rows = [baseline, *(row(core_kem(name), baseline) for name in ML_KEMS)]
    notes = ["pqmatrix stores a secret as its seed, so a decapsulation from the store also costs a key generation."]
    try:
        oqs = _oqs.load()
    except _oqs.Unavailable as error:
        notes.append(f"liboqs is missing, so HQC, FrodoKEM, BIKE, sntrup761 and Classic McEliece were not run: {error}")
    else:
        enabled = oqs.get_enabled_kem_mechanisms()
        rows += [row(kem, baseline) for family in _FAMILIES for kem in _liboqs(oqs, family)]
        if absent := [family for family in _FAMILIES if not any(family in name for name in enabled)]:
            notes.append(f"Not enabled in this build of liboqs: {', '.join(absent)}.")
    yield Table("kems", "KEMs", rows, notes)


def _x25519() -> Kem:
    def generate() -> tuple[bytes, X25519PrivateKey]:
        secret = X25519PrivateKey.generate()
        return secret.public_key().public_bytes_raw(), secret

    def decapsulate(secret: X25519PrivateKey, public: bytes) -> bytes:
        return secret.exchange(X25519PublicKey.from_public_bytes(public))

    def encapsulate(public: bytes) -> tuple[bytes, bytes]:
        ciphertext, ephemeral = generate()
        return ciphertext, decapsulate(ephemeral, public)

    return Kem("X25519", "OpenSSL", generate, encapsulate, decapsulate)


def _liboqs(oqs: Any, family: str) -> Iterator[Kem]:
    for name in oqs.get_enabled_kem_mechanisms():
        if family in name:
            with oqs.KeyEncapsulation(name) as kem:
                library = f"liboqs {oqs.oqs_version()}"
                yield Kem(name, library, partial(_generate_in, kem), kem.encap_secret, type(kem).decap_secret)


def _generate_in(kem: Any) -> tuple[bytes, Any]:
    return kem.generate_keypair(), kem
