"""The suites that have targets. Shapes and bytes only: a time depends on the machine."""

from dataclasses import replace

import pytest
import vodozemac

from pqmatrix_loadtest.bench import claims, decrypt, handshake, latency, proxy, share, startup
from pqmatrix_loadtest.bench.bare_megolm import plaintext_for
from pqmatrix_loadtest.bench.live import Live
from pqmatrix_loadtest.bench.measure import BenchError
from pqmatrix_loadtest.bench.options import QUICK
from pqmatrix_loadtest.bench.report import Target
from pqmatrix_loadtest.bench.targets import summarize

KEM_BYTES = 1568


@pytest.fixture
async def live(sqlite_server):
    async with Live.open(sqlite_server) as live:
        yield live


def pairs(table):
    """Each baseline with the row that follows it."""
    found = list(zip(table.rows[::2], table.rows[1::2], strict=True))
    assert all(baseline.baseline is None and row.baseline is baseline for baseline, row in found)
    return [(baseline.values, row.values) for baseline, row in found]


async def test_only_the_first_share_sends_ciphertexts(live):
    [table] = await share.measure(live, QUICK)
    (_, first), (stock, later) = pairs(table)
    assert first["sent_per_device_bytes"] > 2 * KEM_BYTES
    assert 1200 < stock["sent_per_device_bytes"] < 1600
    assert table.targets[0].value == later["sent_bytes"] / stock["sent_bytes"]
    assert table.targets[0].is_met
    assert [target.wording for target in table.targets[1:3]] == ["at least 6 times", "at least 12 times"]


async def test_both_clients_decrypt_across_a_rotation(live):
    [table] = await decrypt.measure(live, replace(QUICK, events=101))
    stock, ours, bare = table.rows
    assert [row.labels["client"] for row in table.rows] == ["stock nio", "pqmatrix", "vodozemac, bare"]
    assert ours.baseline is bare.baseline is stock
    assert all(row.values.keys() == {"events_per_second", "cpu_per_event_us"} for row in table.rows)
    [target] = table.targets
    assert (target.value, target.wording) == (ours.ratio("events_per_second"), "at least 4 times")


@pytest.mark.parametrize("length", [1, 15, 16, 150])
def test_bare_vodozemac_gets_messages_as_long_as_the_clients(length):
    def message_bytes(plaintext):
        return len(vodozemac.GroupSession().encrypt(plaintext).to_bytes())

    wanted = message_bytes(b"x" * length)
    assert message_bytes(plaintext_for(wanted)) == wanted


async def test_each_claim_brings_a_key(live):
    [table] = await claims.measure(live, QUICK)
    assert len(table.targets) == 2
    for stock, ours in pairs(table):
        assert 150 < stock["received_per_claim_bytes"] < 400
        assert KEM_BYTES < ours["received_per_claim_bytes"] < KEM_BYTES + 200


async def test_claims_that_use_up_no_key_stop_the_run(live, monkeypatch):
    monkeypatch.setattr(claims, "_PASSES", 20)
    with pytest.raises(BenchError, match="used up 0 one-time keys"):
        await claims.measure(live, replace(QUICK, claim_devices=1))


async def test_each_client_is_set_beside_its_own_unencrypted_room(live):
    [table] = await latency.measure(live, replace(QUICK, samples=1))
    assert len(pairs(table)) == 2
    assert [row.labels["room"] for row in table.rows] == ["unencrypted", "post-quantum", "unencrypted", "encrypted"]


async def test_stock_nio_behind_the_proxy_is_set_beside_the_same_client_without(live):
    tables = [*await proxy.measure_latency(live, QUICK), *await proxy.measure_first_sync(live, QUICK)]
    [[(direct, proxied)], [(direct_sync, proxied_sync)]] = map(pairs, tables)
    assert [target.value for table in tables for target in table.targets] == [
        proxied["median_ms"] / direct["median_ms"],
        max(proxied_sync[name] / direct_sync[name] for name in ("sync_ms", "read_ms")),
    ]


def test_startup_opens_stores_of_both_sizes():
    [table] = startup.run(replace(QUICK, room_keys=1000))
    [(few, many)] = pairs(table)
    assert many["store_bytes"] - few["store_bytes"] > 900 * 200
    assert few["peak_memory_bytes"] > 10**7


def test_the_handshake_is_set_beside_both_baselines():
    [table] = handshake.run(QUICK)
    (same_work, ours), (bare, again) = pairs(table)
    assert ours == again
    assert ours["message_bytes"] > KEM_BYTES > same_work["message_bytes"] == bare["message_bytes"]


@pytest.mark.parametrize(
    ("value", "at_least", "result"),
    [(1, False, "met"), (2, False, "met"), (3, False, "not met"), (1, True, "not met"), (2, True, "met")],
)
def test_a_target_is_judged_in_its_own_direction(value, at_least, result):
    [row] = summarize([Target("a measure", value, 2, at_least)]).rows
    assert (row.labels["result"], row.values["measured"]) == (result, value)
