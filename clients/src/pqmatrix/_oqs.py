"""The KEMs that the Rust core borrows from liboqs, through liboqs-python.

Never `import oqs` elsewhere: without the shared library, that import downloads and builds liboqs, or exits the process.
The binding's own methods return secrets as `bytes`, which cannot be wiped, so the C functions are called through its
handle and write straight into bytearrays. The caller wipes them.
"""

import ctypes
import ctypes.util
import functools
import importlib
import importlib.util
import logging
import os
import platform
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType


class Unavailable(RuntimeError):
    """liboqs, or the suite asked for, cannot be used here. The message gives the cause."""


@dataclass(frozen=True)
class _Suite:
    mechanisms: tuple[str, ...]
    """Names that liboqs has had for it. The sizes tell which one is meant."""
    public_key: int
    ciphertext: int
    flawed_predecessor: str | None = None


_SUITES = {
    # liboqs 0.16 calls this unsalted form eFrodoKEM, and gives the old name to one with longer ciphertexts.
    "FrodoKEM-976-AES": _Suite(("eFrodoKEM-976-AES", "FrodoKEM-976-AES"), 15632, 15744),
    "HQC-3": _Suite(("HQC-3",), 4514, 8978, flawed_predecessor="HQC-192"),
    "HQC-5": _Suite(("HQC-5",), 7237, 14421, flawed_predecessor="HQC-256"),
    "BIKE-L3": _Suite(("BIKE-L3",), 3083, 3115),
    "BIKE-L5": _Suite(("BIKE-L5",), 5122, 5154),
    "sntrup761": _Suite(("sntrup761",), 1158, 1039),
}

_INSTALL_LIBOQS = "install liboqs 0.16 or later as a shared library, and set OQS_INSTALL_PATH to its prefix"


@dataclass(frozen=True)
class _Kem:
    """An `OQS_KEM` is never written to after it is made, so threads share one for the life of the process."""

    library: ctypes.CDLL
    handle: object
    public_key: int
    secret_key: int
    ciphertext: int
    shared_secret: int


# The import changes process-wide settings for a moment, so only one thread may attempt it.
_import_lock = threading.Lock()


def load() -> ModuleType:
    """Return the `oqs` module, or raise `Unavailable`. The first outcome holds for the life of the process."""
    with _import_lock:
        outcome = _binding_or_cause()
    if isinstance(outcome, str):
        raise Unavailable(outcome)
    return outcome


def require(name: str) -> None:
    """Raise `Unavailable` unless this suite is fit for real sessions."""
    _kem(name)


def is_available(name: str) -> bool:
    try:
        require(name)
    except Unavailable:
        return False
    return True


def generate(name: str) -> tuple[bytes, bytearray]:
    """Return a public key and its secret key."""
    kem = _kem(name)
    public, secret = bytearray(kem.public_key), bytearray(kem.secret_key)
    if kem.library.OQS_KEM_keypair(kem.handle, _view(public), _view(secret)):
        _wipe(secret)
        raise RuntimeError(f"liboqs failed to generate a {name} key")
    return bytes(public), secret


def encapsulate(name: str, public: bytes) -> tuple[bytes, bytearray]:
    """Return a ciphertext and the shared secret in it."""
    kem = _kem(name)
    _check_length(f"{name} public key", public, kem.public_key)
    ciphertext, shared = bytearray(kem.ciphertext), bytearray(kem.shared_secret)
    if kem.library.OQS_KEM_encaps(kem.handle, _view(ciphertext), _view(shared), _view(bytearray(public))):
        _wipe(shared)
        raise ValueError(f"liboqs refused the {name} public key")
    return bytes(ciphertext), shared


def decapsulate(name: str, secret: bytearray, ciphertext: bytes) -> bytearray:
    """Return the shared secret. An altered ciphertext gives an unrelated secret, not an error."""
    kem = _kem(name)
    _check_length(f"{name} secret key", secret, kem.secret_key)
    _check_length(f"{name} ciphertext", ciphertext, kem.ciphertext)
    shared = bytearray(kem.shared_secret)
    if kem.library.OQS_KEM_decaps(kem.handle, _view(shared), _view(bytearray(ciphertext)), _view(secret)):
        _wipe(shared)
        raise ValueError(f"liboqs refused the {name} ciphertext")
    return shared


def _check_length(what: str, value: bytes | bytearray, expected: int) -> None:
    # The C functions take no lengths and would read past a short buffer.
    if len(value) != expected:
        raise ValueError(f"{what}: expected {expected} bytes, got {len(value)}")


def _view(buffer: bytearray) -> ctypes.Array[ctypes.c_char]:
    return (ctypes.c_char * len(buffer)).from_buffer(buffer)


def _wipe(buffer: bytearray) -> None:
    ctypes.memset(_view(buffer), 0, len(buffer))


@functools.cache
def _kem(name: str) -> _Kem:
    suite = _SUITES.get(name)
    if suite is None:
        raise Unavailable(f"{name!r} is not one of the liboqs suites: {', '.join(_SUITES)}")
    oqs = load()
    mechanism, details = _find_mechanism(oqs, name, suite)
    return _Kem(
        library=oqs.native(),
        handle=oqs.native().OQS_KEM_new(mechanism.encode()),
        public_key=suite.public_key,
        secret_key=details["length_secret_key"],
        ciphertext=suite.ciphertext,
        shared_secret=details["length_shared_secret"],
    )


def _find_mechanism(oqs: ModuleType, name: str, suite: _Suite) -> tuple[str, dict[str, int]]:
    liboqs = f"liboqs {oqs.oqs_version()}"
    cause = f"{liboqs} was built without {name}: rebuild it with that KEM enabled"
    if suite.flawed_predecessor in oqs.get_supported_kem_mechanisms():
        cause = (
            f"{name} needs liboqs 0.16 or later: {liboqs} has only the earlier {suite.flawed_predecessor}, "
            "which has a design flaw (CVE-2025-48946)"
        )
    for mechanism in suite.mechanisms:
        if mechanism not in oqs.get_enabled_kem_mechanisms():
            continue
        with oqs.KeyEncapsulation(mechanism) as kem:
            details = kem.details
        public_key, ciphertext = details["length_public_key"], details["length_ciphertext"]
        if (public_key, ciphertext) == (suite.public_key, suite.ciphertext):
            return mechanism, details
        cause = (
            f"{mechanism} in {liboqs} is a different algorithm: its public key and ciphertext have {public_key} and "
            f"{ciphertext} bytes, where the suite {name} has {suite.public_key} and {suite.ciphertext}"
        )
    raise Unavailable(cause)


@functools.cache
def _binding_or_cause() -> ModuleType | str:
    if importlib.util.find_spec("oqs") is None:
        return (
            'liboqs-python is not installed: run `pip install "./clients[oqs]"` in a clone of pqmatrix, or '
            '`pip install "pqmatrix[oqs] @ git+<repository URL>#subdirectory=clients"`'
        )
    if not any(map(_is_loadable, _library_paths())):
        return f"no liboqs shared library could be loaded: {_INSTALL_LIBOQS}"
    try:
        return _import_quietly()
    except AttributeError as missing_symbol:
        return f"liboqs is too old for liboqs-python ({missing_symbol}): {_INSTALL_LIBOQS}"


def _library_paths() -> Iterator[str]:
    """Where liboqs-python looks, in its order. A place that it does not try would let its download start."""
    yield from filter(None, map(ctypes.util.find_library, ("liboqs", "oqs")))
    prefix = Path(os.environ.get("OQS_INSTALL_PATH", os.path.expanduser("~/_oqs"))).absolute()
    files = {
        "Windows": ("bin/oqs.dll", "bin/liboqs.dll"),
        "Darwin": ("lib/liboqs.dylib", "lib64/liboqs.dylib"),
    }.get(platform.system(), ("lib/liboqs.so", "lib64/liboqs.so"))
    yield from (str(prefix / file) for file in files)


def _is_loadable(path: str) -> bool:
    try:
        ctypes.CDLL(path)
    except OSError:
        return False
    return True


def _import_quietly() -> ModuleType:
    """The binding logs to stdout, and warns of any liboqs release but its own. Sizes are checked instead."""
    logger = logging.getLogger("oqs.oqs")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="liboqs version")
            return importlib.import_module("oqs")
    finally:
        logger.disabled = was_disabled
