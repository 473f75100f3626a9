"""The bridge to liboqs: what it accepts, what it refuses, and that it never lets the binding download anything."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from pqmatrix import _oqs

SIZES = {
    "FrodoKEM-976-AES": (15632, 15744),
    "HQC-3": (4514, 8978),
    "HQC-5": (7237, 14421),
    "BIKE-L3": (3083, 3115),
    "BIKE-L5": (5122, 5154),
    "sntrup761": (1158, 1039),
}
EARLIER_HQC = {"HQC-3": "HQC-192", "HQC-5": "HQC-256"}


@pytest.fixture
def name(request, liboqs):
    if EARLIER_HQC.get(request.param) in liboqs.get_supported_kem_mechanisms():
        pytest.skip(f"{request.param} needs liboqs 0.16")
    return request.param


every_suite = pytest.mark.parametrize("name", SIZES, indirect=True)


@every_suite
def test_round_trip(name):
    assert _oqs.is_available(name)
    public, secret = _oqs.generate(name)
    ciphertext, shared = _oqs.encapsulate(name, public)
    recovered = _oqs.decapsulate(name, secret, ciphertext)

    assert recovered == shared
    assert len(shared) >= 24 and any(shared)
    assert (len(public), len(ciphertext)) == SIZES[name]
    assert {type(public), type(ciphertext)} == {bytes}
    for buffer in secret, shared, recovered:
        buffer.clear()  # Raises unless it is a bytearray that nothing else still points into.


@every_suite
def test_an_altered_ciphertext_gives_another_secret(name):
    public, secret = _oqs.generate(name)
    ciphertext, shared = _oqs.encapsulate(name, public)
    assert _oqs.decapsulate(name, secret, bytes([ciphertext[0] ^ 1]) + ciphertext[1:]) != shared


@every_suite
def test_wrong_lengths_are_refused(name):
    public, secret = _oqs.generate(name)
    ciphertext, _ = _oqs.encapsulate(name, public)
    for resize in (lambda value: value[:0], lambda value: value[:-1], lambda value: value + b"\0"):
        with pytest.raises(ValueError, match="public key: expected"):
            _oqs.encapsulate(name, resize(public))
        with pytest.raises(ValueError, match="secret key: expected"):
            _oqs.decapsulate(name, resize(secret), ciphertext)
        with pytest.raises(ValueError, match="ciphertext: expected"):
            _oqs.decapsulate(name, secret, resize(ciphertext))


@every_suite
def test_threads_share_a_suite(name):
    def exchange(_):
        public, secret = _oqs.generate(name)
        ciphertext, shared = _oqs.encapsulate(name, public)
        assert _oqs.decapsulate(name, secret, ciphertext) == shared
        return bytes(shared)

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(exchange, range(8)))) == 8


@pytest.mark.parametrize(("suite", "earlier"), EARLIER_HQC.items())
def test_the_flawed_hqc_is_refused(liboqs, suite, earlier):
    if earlier not in liboqs.get_supported_kem_mechanisms():
        pytest.skip("this liboqs no longer has the flawed HQC")
    assert not _oqs.is_available(suite)
    for use in _oqs.require, _oqs.generate:
        with pytest.raises(_oqs.Unavailable, match=f"{earlier}.*CVE-2025-48946"):
            use(suite)


@pytest.mark.parametrize("unknown", ["HQC-192", "BIKE-L1", ""])
def test_other_mechanisms_are_not_suites(unknown):
    with pytest.raises(_oqs.Unavailable, match="not one of the liboqs suites"):
        _oqs.require(unknown)


def find_frodo(ciphertext_sizes):
    """The mechanism chosen from a stand-in for liboqs that has these FrodoKEMs."""

    def kem(mechanism):
        details = {"length_public_key": 15632, "length_ciphertext": ciphertext_sizes[mechanism]}
        return nullcontext(SimpleNamespace(details=details))

    oqs = SimpleNamespace(
        oqs_version=lambda: "0.16.0",
        get_supported_kem_mechanisms=ciphertext_sizes.keys,
        get_enabled_kem_mechanisms=ciphertext_sizes.keys,
        KeyEncapsulation=kem,
    )
    return _oqs._find_mechanism(oqs, "FrodoKEM-976-AES", _oqs._SUITES["FrodoKEM-976-AES"])[0]


def test_frodo_is_chosen_by_size():
    assert find_frodo({"FrodoKEM-976-AES": 15792, "eFrodoKEM-976-AES": 15744}) == "eFrodoKEM-976-AES"
    with pytest.raises(_oqs.Unavailable, match=r"different algorithm.*15792"):
        find_frodo({"FrodoKEM-976-AES": 15792})
    with pytest.raises(_oqs.Unavailable, match="built without"):
        find_frodo({})


@pytest.fixture
def load_afresh(tmp_path):
    """Call `load` in a new process, and return its stderr. Its PATH has no git, so nothing can be cloned."""

    def run(setup="", **environment):
        program = f"""
import ctypes.util, sys
from pqmatrix import _oqs
{setup}
try:
    _oqs.load()
except _oqs.Unavailable as cause:
    assert not _oqs.is_available("sntrup761") and not sys.modules.get("oqs")
    print(cause, file=sys.stderr)
"""
        environment = os.environ | {"PATH": str(tmp_path)} | environment
        done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (0, ""), done.stderr
        return done.stderr

    return run


NO_SYSTEM_LIBRARY = "ctypes.util.find_library = lambda name: None"


def test_loading_is_silent(liboqs, load_afresh):
    assert load_afresh() == ""


def test_without_the_package(load_afresh):
    [cause] = load_afresh("sys.modules['oqs'] = None").splitlines()
    assert 'pip install "./clients[oqs]"' in cause


@pytest.mark.parametrize("damaged", [False, True], ids=["missing", "damaged"])
def test_without_the_library(load_afresh, tmp_path, damaged):
    if damaged:
        (tmp_path / "lib").mkdir()
        (tmp_path / "lib" / "liboqs.so").write_text("not a library")
    [cause] = load_afresh(NO_SYSTEM_LIBRARY, OQS_INSTALL_PATH=str(tmp_path), HOME=str(tmp_path)).splitlines()
    assert "no liboqs shared library" in cause and "OQS_INSTALL_PATH" in cause
    assert [path.name for path in tmp_path.iterdir()] == (["lib"] if damaged else [])


def test_with_a_library_that_lacks_a_function(load_afresh):
    [cause] = load_afresh(
        "libm = ctypes.util.find_library('m'); ctypes.util.find_library = lambda _: libm"
    ).splitlines()
    assert "too old" in cause
