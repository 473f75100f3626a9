"""A machine that nobody holds is freed, with its store."""

import gc
import weakref

import pytest

from pqmatrix import Settings
from pqmatrix._machine import Machine


@pytest.mark.parametrize("in_memory", [True, False])
def test_a_dropped_machine_takes_its_open_store_with_it(tmp_path, in_memory):
    path = None if in_memory else tmp_path / "store.db"
    machine = Machine.open(path, "@a:x", "A", "", Settings(), read_legacy=lambda: None)
    database = weakref.ref(machine._parts.store.database)
    assert database().is_open
    del machine
    gc.collect()
    assert database() is None
