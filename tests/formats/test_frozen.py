"""What a release stored must open whole in every later one. The samples are never made again."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from formats.freeze import ALICE, BOB, PASSPHRASE, ROOMS
from pqmatrix import Protection
from pqmatrix._machine.store import database as store
from pqmatrix_loadtest.bench.driver import Driver
from pqmatrix_synapse._migrate import migrate
from pqmatrix_synapse._sql import Transaction
from support.fake_server import FakeServer


def thaw_server(sample):
    server, state = FakeServer(), json.loads((sample / "server.json").read_bytes())
    server.now, server.position = state["now"], state["position"]
    server.rooms.update(state["rooms"])
    for address, fields in state["devices"]:
        device = server.devices[tuple(address)]
        device.one_time.update(fields.pop("one_time"))
        vars(device).update(fields, used_fallbacks=set())
    server.module = sqlite3.connect(":memory:", isolation_level=None)
    server.module.executescript((sample / "module.sql").read_text())
    migrate(Transaction(server.module.cursor(), False, int(server.now * 1000)))
    return server


def thaw_device(server, user_id, script, path):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script.read_text())
    return Driver(server, user_id, "DEVICE", path=path)


@pytest.mark.parametrize("version", range(1, store.VERSION + 1))
def test_stores_module_tables_and_the_vault_open_and_go_on_working(version, tmp_path):
    sample = Path(__file__).with_name(f"version_{version}")
    server = thaw_server(sample)
    alice = thaw_device(server, ALICE, sample / "alice.sql", tmp_path / "alice")
    bob = thaw_device(server, BOB, sample / "bob.sql", tmp_path / "bob")
    history = [(room, e) for room, log in server.rooms.items() for _, e in log if e["type"] == "m.room.encrypted"]

    new = Driver(server, ALICE, "NEW")
    assert new.run(new.machine.backup.restore(PASSPHRASE)) == len(history) == 7
    bob.receive()
    for reader in (alice, bob, new):
        for room_id, event in history:
            label = Protection.POST_QUANTUM if ROOMS[room_id] else Protection.CLASSICAL
            assert reader.machine.decrypt([(room_id, event)], live=False)[0].protection is label

    for speaker, listener in ((alice, bob), (bob, alice)):
        speaker.receive()
        for room_id in ROOMS:
            assert speaker.say(room_id)["event_id"] in listener.receive()
            speaker.machine.rooms.end_session(room_id)
            assert speaker.say(room_id)["event_id"] in listener.receive()
    alice.run(alice.machine.backup.back_up())
    # One-time keys from the sample still open handshakes.
    new.sync()
    event_id = new.say("!required")["event_id"]
    assert event_id in bob.receive()
