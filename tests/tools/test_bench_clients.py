"""The suites for sends, first syncs and files. Shapes and checks only: a time depends on the machine."""

import subprocess
import sys
from dataclasses import replace

import nio
import pytest

from pqmatrix_loadtest.bench import files, first_sync, peak_probe, send
from pqmatrix_loadtest.bench.busy_account import busy_account
from pqmatrix_loadtest.bench.client_meter import cpu_ms, metering
from pqmatrix_loadtest.bench.live import OURS, STOCK, Live, ok, say
from pqmatrix_loadtest.bench.measure import BenchError
from pqmatrix_loadtest.bench.options import QUICK
from pqmatrix_loadtest.bench.stub import Stub

MB = 10**6


@pytest.fixture
async def stub():
    async with Stub.open() as stub:
        yield stub


def ours_by(table, label):
    """pqmatrix's rows by one of their labels. Each must follow stock nio's row for the same work."""
    rows = {}
    for stock, ours in zip(table.rows[::2], table.rows[1::2], strict=True):
        assert (stock.labels["client"], stock.baseline) == (STOCK, None)
        assert ours.labels == stock.labels | {"client": OURS}
        assert ours.baseline is stock
        assert ours.values.keys() == stock.values.keys()
        rows[ours.labels[label]] = ours
    return rows


async def test_sends_in_the_two_largest_rooms_are_set_beside_the_smallest(stub, monkeypatch):
    # The third send then needs a second key.
    monkeypatch.setattr(send, "_SENDS_PER_KEY", 2)
    [table] = await send.measure(stub, replace(QUICK, send_devices=(5, 2, 4, 3, 2), sends=3))
    rows = ours_by(table, "devices")
    assert list(rows) == [2, 3, 4, 5]
    assert list(rows[2].values) == ["send_cpu_ms", "sync_cpu_ms"]
    cpu = {size: row.values["send_cpu_ms"] for size, row in rows.items()}
    assert [(t.value, t.wording) for t in table.targets] == [(cpu[n] / cpu[2], "at most 1.3 times") for n in (4, 5)]


async def test_a_send_that_shares_a_key_stops_the_run(stub, monkeypatch):
    async def say_under_a_new_key(client, room_id, body):
        client.invalidate_outbound_session(room_id)
        await say(client, room_id, body)

    monkeypatch.setattr(send, "say", say_under_a_new_key)
    with pytest.raises(BenchError, match="a measured send shared a key"):
        await send.measure(stub, replace(QUICK, send_devices=(2,), sends=1))


async def test_both_clients_get_the_same_first_sync(stub):
    [table] = await first_sync.measure(stub, replace(QUICK, sync_rooms=(6, 2), rounds=2))
    rows = ours_by(table, "rooms")
    assert list(rows) == [2, 6]
    # Only the key counts differ.
    assert rows[6].values["response_bytes"] == pytest.approx(rows[6].baseline.values["response_bytes"], abs=200)
    assert rows[6].values["response_bytes"] > 2 * rows[2].values["response_bytes"]
    [target] = table.targets
    assert (target.value, target.wording) == (rows[6].ratio("time_ms"), "at most 1 times")


async def test_a_first_sync_that_misses_a_room_stops_the_run(stub, monkeypatch):
    prepare = stub.prepare_first_sync
    monkeypatch.setattr(stub, "prepare_first_sync", lambda user, rooms: prepare(user, dict(list(rooms.items())[1:])))
    with pytest.raises(BenchError, match="does not know every encrypted room"):
        await first_sync.measure(stub, QUICK)


def test_an_account_of_one_size_is_the_same_work_in_every_run():
    first, second = (busy_account("@me:localhost", 20) for _ in range(2))
    assert list(first.members.values()) == list(second.members.values())
    assert first.messages == second.messages


@pytest.mark.parametrize(
    ("method", "path", "is_checked"), [("joined_members", "/joined_members", False), ("room_leave", "/leave", True)]
)
async def test_a_request_that_the_stub_cannot_answer_is_named(method, path, is_checked):
    async def play():
        async with Stub.open() as stub:
            response = await getattr(await stub.client(STOCK), method)("!unknown:localhost")
            if is_checked:
                ok(response)

    with pytest.raises(BenchError, match=f"the stub homeserver cannot answer .*{path}"):
        await play()


async def test_upkeep_counts_towards_the_operation_that_left_it(stub):
    client = await stub.client(STOCK)

    async def leave_upkeep():
        client.olm.outgoing_to_device_messages.append(nio.ToDeviceMessage("m.test", client.user_id, "OTHER", {}))

    await leave_upkeep()
    async with metering(client) as cost:
        await leave_upkeep()
    assert (cost["requests"], await stub.to_device_events()) == (1, 2)
    await cpu_ms(client, leave_upkeep())
    assert await stub.to_device_events() == 3


async def test_a_file_is_sent_and_saved_by_both_clients(sqlite_server):
    async with Live.open(sqlite_server) as live:
        [table] = await files.measure(live, QUICK)
    rows = ours_by(table, "action")
    assert list(rows) == ["send", "save"]
    assert all(row.values["peak_memory_bytes"] > 10 * MB for row in table.rows)
    peaks = [(row.values["peak_memory_bytes"] / MB, "at most 150 MB") for row in rows.values()]
    assert [(target.value, target.wording) for target in table.targets] == peaks


def test_a_peak_is_the_commands_own_and_not_its_starters(tmp_path):
    ballast, report = b"x" * (200 * MB), tmp_path / "peak"
    command = [sys.executable, "-c", f"b'x' * {60 * MB}; raise SystemExit(3)"]
    assert subprocess.run([sys.executable, "-m", peak_probe.__name__, report, *command]).returncode == 3
    assert 60 * MB < int(report.read_text()) < len(ballast)
