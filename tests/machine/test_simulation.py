"""Runs the lives of `tests/simulation`. SIMULATION_STEPS and SIMULATION_SEED set the run; SIMULATION_LIFE picks one."""

import logging
import os
from collections import Counter

import pytest

from simulation import knock_outs, oracle
from simulation.application import FILTERS
from simulation.life import ACTS, STEPS_PER_LIFE, Life
from simulation.mishaps import MISHAPS

STEPS = int(os.environ.get("SIMULATION_STEPS", 3000))
FIRST_LIFE = int(os.environ.get("SIMULATION_SEED", 0)) * 1_000_000
ONLY_LIFE = os.environ.get("SIMULATION_LIFE")
# Keys are random, so a life can take another turn. The test stops at the first life that shows the knock-out.
KNOCK_OUT_LIVES = 100
# An act can find nothing to work on. These count what did happen.
EFFECTS = [
    "post-quantum reads", "classical reads", "signed reads", "reads from history", "lost mail", "replayed mail",
    "restored stores", "listed forgers", "unlisted forgers", "forged messages", "relabelled keys", "false claims",
    "replayed events", "old keys served", "cached syncs", "gaps", "restarts without a token", "filters looked up",
    "the machine's own syncs", "crossed after a split", "wrong clocks at first start", "messages that a thief reads",
    "jobs that outlive their action", "waits that ran out", "reads verified by a signature", "reads of shared history",
    "replaced identities", "changed identities", "accepted changes", "forged signatures",
    *(f"syncs with {name}" for name in FILTERS),
]  # fmt: skip


@pytest.fixture(autouse=True)
def quiet(caplog):
    caplog.set_level(logging.CRITICAL, "pqmatrix")


@pytest.mark.timeout(300 + STEPS // 10)
def test_every_promise_holds():
    totals, failures = Counter(), []
    for seed in [int(ONLY_LIFE)] if ONLY_LIFE else range(FIRST_LIFE, FIRST_LIFE + STEPS // STEPS_PER_LIFE):
        try:
            Life(seed, totals).live()
        except Exception as error:
            error.add_note(f"Replay it: SIMULATION_LIFE={seed} pytest tests/machine/test_simulation.py -k promise")
            print(f"Life {seed} failed: {error}")
            failures.append(error)
    print(dict(sorted(totals.items())))
    if failures:
        raise failures[0]
    if not ONLY_LIFE:
        assert [name for name in (*ACTS, *MISHAPS, *EFFECTS, *oracle.CHECKS) if not totals[name]] == []


@pytest.mark.parametrize(
    ("knock_out", "check", "weights"),
    [
        (knock_outs.trust_every_sync, oracle.ONLY_MEMBERS, {"change_filter": 4}),
        (knock_outs.believe_the_first_key, oracle.TRUE_LABEL, {"hostile.relabel_key": 4}),
        (knock_outs.judge_rekeys_by_date, oracle.THIEF, {"steal": 2, "recover": 6, "set_clock": 4}),
        (knock_outs.keep_shared_sessions, oracle.ONLY_MEMBERS, {"people.invite_with_history": 25}),
        (knock_outs.trust_ed25519_everywhere, oracle.VERIFIED, {"people.forge_signature": 6, "people.verify": 12}),
    ],
    ids=["syncs", "labels", "rekeys", "history", "identities"],
)
def test_it_fails_without_a_defence(monkeypatch, knock_out, check, weights):
    """`weights` makes the acts that need the defence more frequent."""
    knock_out(monkeypatch)
    broken = set()
    for seed in range(KNOCK_OUT_LIVES):
        life = Life(seed, Counter())
        life.weights |= weights
        try:
            life.live()
        except oracle.Violation as violation:
            broken.add(violation.check)
            if violation.check == check:
                break
    assert check in broken
