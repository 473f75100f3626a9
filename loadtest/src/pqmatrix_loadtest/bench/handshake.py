"""Both sides of a handshake and its first message: PQXDH in the core beside vodozemac's Olm."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

import vodozemac
from canonicaljson import encode_canonical_json

from pqmatrix import Settings
from pqmatrix._core import Keyring, inspect_message, verify_prekeys
from pqmatrix._machine.base import limits
from pqmatrix._machine.base.wire import KeyKind
from pqmatrix._types import SUITES

from .measure import check, medians
from .options import Options
from .report import Row, Table, Target

_PLAINTEXT = bytes(200)
_SAME_WORK, _BARE, _OURS = "vodozemac, verified and pickled", "vodozemac, bare", "PQXDH"


def run(options: Options) -> Iterator[Table]:
    olm = _Olm()
    arms: dict[str, Callable[[], dict[str, float]]] = {
        _SAME_WORK: partial(olm.shake, bare=False),
        _BARE: partial(olm.shake, bare=True),
        _OURS: _Pqxdh().shake,
    }
    samples = defaultdict(list)
    for _ in range(options.handshakes):
        for name, shake in arms.items():
            samples[name].append(shake())
    rows = []
    for name in (_SAME_WORK, _BARE):
        baseline = Row({"handshake": name}, medians(samples[name]))
        rows += [baseline, Row({"handshake": _OURS}, medians(samples[_OURS]), baseline)]
    target = Target("PQXDH, both sides, over vodozemac doing the same work", rows[1].ratio("both_us"), 1.2)
    notes = [f"The KEM is {Settings().kem}. Both PQXDH rows are one measurement, with its checks and encrypted state."]
    yield Table("handshake", "A handshake and its first message", rows, notes, [target])


class _Pqxdh:
    def __init__(self) -> None:
        self._settings = Settings()
        self._alice, _ = Keyring.create("@alice:localhost", "ABCDEFGHIJ", None)
        self._bob, self._account = Keyring.create("@bob:localhost", "ABCDEFGHIJ", None)

    def shake(self) -> dict[str, float]:
        settings, now = self._settings, int(time.time() * 1000)
        [(_, prekey, secret)] = self._bob.create_prekeys(self._account, KeyKind.ONE_TIME, SUITES[settings.kem], now, 1)
        offer = [(self._bob.device.encoded, prekey)]
        period = int(settings.ratchet_days * limits.DAY)

        start = time.perf_counter()
        [verified] = verify_prekeys(offer)
        [channel] = self._alice.initiate(offer, False, now)
        assert verified
        assert channel
        [sent] = self._alice.encrypt([(channel[1], _PLAINTEXT)], now, settings.ratchet_messages, period)
        assert sent
        middle = time.perf_counter()
        inspect_message(sent[1])
        _, plaintext = self._bob.accept(secret, sent[1], now)
        return _sample(start, middle, plaintext, sent[1])


class _Olm:
    def __init__(self) -> None:
        self._alice, self._bob = vodozemac.Account(), vodozemac.Account()
        self._pickle_key = os.urandom(32)
        # The pool is part of the account's pickle.
        self._bob.generate_one_time_keys(limits.OLM_POOL - 1)
        self._bob.mark_keys_as_published()

    def shake(self, *, bare: bool) -> dict[str, float]:
        alice, bob = self._alice, self._bob
        bob.generate_one_time_keys(1)
        [key] = bob.one_time_keys.values()
        bob.mark_keys_as_published()
        signed = encode_canonical_json({"key": key.to_base64()})
        signature, signer = bob.sign(signed), bob.ed25519_key.to_base64()
        alice_key, bob_key = alice.curve25519_key, bob.curve25519_key

        start = time.perf_counter()
        if not bare:
            vodozemac.Ed25519PublicKey.from_base64(signer).verify_signature(signed, signature)
        outbound = alice.create_outbound_session(bob_key, key)
        kind, message = outbound.encrypt(_PLAINTEXT).to_parts()
        if not bare:
            outbound.pickle(self._pickle_key)
        middle = time.perf_counter()
        first = vodozemac.AnyOlmMessage.from_parts(kind, message).to_pre_key()
        assert first
        inbound, plaintext = bob.create_inbound_session(alice_key, first)
        if not bare:
            inbound.pickle(self._pickle_key)
            bob.pickle(self._pickle_key)
        return _sample(start, middle, plaintext, message)


def _sample(start: float, middle: float, plaintext: bytes, message: bytes) -> dict[str, float]:
    end = time.perf_counter()
    check(plaintext == _PLAINTEXT, "a first message did not come out right")
    return {
        "initiator_us": (middle - start) * 1e6,
        "responder_us": (end - middle) * 1e6,
        "both_us": (end - start) * 1e6,
        "message_bytes": len(message),
    }
