"""Keeps the fuzz targets working, and tries each on seeded random input."""

import logging
import random

import pytest

from support.fuzzing import TARGETS, scene


@pytest.mark.parametrize("name", TARGETS)
def test_no_exception_escapes_and_the_store_stays_usable(name, caplog):
    caplog.set_level(logging.CRITICAL)
    dice = random.Random(name)
    for _ in range(200):
        TARGETS[name](dice.randbytes(60))
        assert not scene().bob.database.connection.in_transaction
