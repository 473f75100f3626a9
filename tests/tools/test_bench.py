"""Shapes and bytes only: a time depends on the machine."""

import json
import os
import sys

import pytest

from pqmatrix import _oqs
from pqmatrix_loadtest import cli
from pqmatrix_loadtest.bench import command, kems, rooms, scenarios, tls, vault
from pqmatrix_loadtest.bench.measure import BenchError
from pqmatrix_loadtest.bench.network import Network, check_readable
from pqmatrix_loadtest.bench.options import QUICK
from pqmatrix_loadtest.bench.pq_device import PqDevice
from pqmatrix_loadtest.bench.stock_device import StockDevice

KEM_BYTES = 1568  # an ML-KEM-1024 public key, and a ciphertext


def find(table, **labels):
    [row] = [row for row in table.rows if labels.items() <= row.labels.items()]
    return row


@pytest.fixture
def bench(monkeypatch, tmp_path):
    def run(*arguments):
        path = tmp_path / "results.json"
        monkeypatch.setattr(sys, "argv", ["pqmatrix-loadtest", "bench", "--quick", "--json", str(path), *arguments])
        monkeypatch.setattr(cli.signal, "signal", lambda *_: None)
        cli.main()
        return json.loads(path.read_text())

    return run


@pytest.fixture(scope="module")
def room_tables():
    return {table.name: table for table in rooms.run(QUICK)}


def test_the_command_prints_and_writes_each_row_with_its_baseline(bench, capsys):
    results = bench("--suites", "rooms", "--room-sizes", "3")
    assert list(results["tables"]) == [
        "rekey",
        "rekey_cpu",
        "add",
        "remove",
        "join",
        "first_send",
        "scaling",
        "targets",
    ]
    assert results["options"]["room_sizes"] == [3]
    for table in list(results["tables"].values())[:-2]:
        first, *others = table["rows"]
        assert first["baseline"] is None
        assert others
        assert all(row["baseline"] == {"labels": first["labels"], "values": first["values"]} for row in others)
    output = capsys.readouterr().out
    assert "pqmatrix, FULL every 100" in output
    assert "OpenMLS was not run" in output


@pytest.mark.parametrize(
    "arguments",
    [
        ("--room-sizes", "2"),
        ("--rounds", "0"),
        ("--seconds", "nan"),
        ("--suites", "x"),
        ("--openmls", "/missing"),
        ("--send-devices", "10", "1"),
        ("--sends", "0"),
        ("--sync-rooms", "0"),
        ("--file-bytes", "0"),
    ],
)
def test_bad_options_are_refused(bench, arguments):
    with pytest.raises(SystemExit, match="2"):
        bench(*arguments)


def test_a_bad_output_path_fails_before_anything_is_measured(bench, tmp_path, capsys):
    with pytest.raises(SystemExit, match="cannot write"):
        bench("--json", str(tmp_path / "missing" / "results.json"))
    assert not capsys.readouterr().out


def test_a_suite_that_cannot_run_is_an_error_only_if_it_was_asked_for(bench, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(command, "SUITES", ("tls", "handshake"))
    tables = bench()["tables"]
    assert (tables["tls"]["rows"], list(tables)) == ([], ["tls", "handshake", "targets"])
    assert "The tls suite was not run: caddy is not on the PATH" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="name it with --caddy"):
        bench("--suites", "tls")
    with pytest.raises(SystemExit, match="with --caddyfile"):
        bench("--suites", "tls", "--caddy", sys.executable, "--caddyfile", str(tmp_path / "missing"))
    monkeypatch.setattr(tls.SSL, "OPENSSL_VERSION_NUMBER", 0x30000000)
    with pytest.raises(SystemExit, match="has no ML-KEM"):
        bench("--suites", "tls")


def test_kems_have_their_standard_sizes_and_a_missing_liboqs_is_named(monkeypatch):
    def unavailable():
        raise _oqs.Unavailable("not installed")

    monkeypatch.setattr(_oqs, "load", unavailable)
    [table] = kems.run(QUICK)
    sizes = {row.labels["kem"]: (row.values["public_key_bytes"], row.values["ciphertext_bytes"]) for row in table.rows}
    assert sizes == {
        "X25519": (32, 32),
        "ML-KEM-512": (800, 768),
        "ML-KEM-768": (1184, 1088),
        "ML-KEM-1024": (1568, 1568),
    }
    assert "liboqs is missing" in table.notes[-1]


def test_liboqs_is_measured_beside_the_core(monkeypatch):
    try:
        _oqs.load()
    except _oqs.Unavailable as error:
        pytest.skip(str(error))
    monkeypatch.setattr(kems, "_FAMILIES", ("ML-KEM-1024", "No-such-KEM"))
    [table] = kems.run(QUICK)
    assert table.rows[-1].labels["library"].startswith("liboqs")
    assert table.rows[-1].values["ciphertext_bytes"] == KEM_BYTES
    assert "No-such-KEM" in table.notes[-1]


def test_scenarios_count_the_keys_that_travel():
    [table] = scenarios.run(QUICK)

    def values(scenario, protocol):
        return find(table, scenario=scenario, protocol=protocol).values

    published = values("publish 5 prekeys", "PQXDH")
    for column in ("sent_bytes", "server_stored_bytes"):
        assert 5 * KEM_BYTES < published[column] < 5 * (KEM_BYTES + 200)
    # Seeds, and not expanded keys.
    assert 5 * 64 < published["client_stored_bytes"] < 5 * KEM_BYTES
    assert values("publish 5 prekeys", "classical")["sent_bytes"] < 5 * 300
    assert values("contact 3 devices", "PQXDH")["sent_bytes"] > 3 * KEM_BYTES
    assert values("6 messages", "PQXDH")["sent_bytes"] < values("6 messages", "classical")["sent_bytes"]
    assert values("6 messages", "PQXDH, ratchet every turn")["sent_bytes"] > 6 * KEM_BYTES


def test_only_a_full_rekey_sends_a_ciphertext_for_each_device(room_tables):
    def sent(protocol):
        return find(room_tables["rekey"], devices=8, protocol=protocol).values["sender_up_bytes"]

    full, partial = sent("pqmatrix, FULL every 1"), sent("pqmatrix, PARTIAL")
    assert 7 * KEM_BYTES < full - partial < 7 * (KEM_BYTES + 300)
    assert partial < sent("Olm + Megolm") / 2
    assert sent("pqmatrix, FULL every 10") == pytest.approx((full + 9 * partial) / 10)
    computed = {row.labels["protocol"] for row in room_tables["rekey"].rows if row.computed}
    assert computed == {"pqmatrix, FULL every 10", "pqmatrix, FULL every 100"}


def test_adding_costs_a_constant_and_removing_does_not(room_tables):
    def growth(operation):
        small, large = (find(room_tables[operation], devices=n, protocol="pqmatrix").values for n in (4, 8))
        return large["sender_up_bytes"] - small["sender_up_bytes"]

    assert growth("add") < 100
    assert growth("remove") > 4 * KEM_BYTES


def test_a_members_download_and_a_joins_cost_do_not_grow_with_the_room(room_tables):
    small, large = (row.values for row in room_tables["scaling"].rows)
    assert KEM_BYTES < large["member_download_bytes"] < small["member_download_bytes"] + 50
    assert large["join_bytes"] == pytest.approx(small["join_bytes"], abs=50)
    whole = find(room_tables["add"], devices=8, protocol="pqmatrix").values
    assert 2 * KEM_BYTES < large["join_bytes"] < whole["sender_up_bytes"] + whole["sender_down_bytes"]
    assert 0 < large["epoch_overhead_bytes"] < large["full_overhead_bytes"]


@pytest.mark.parametrize("make", [StockDevice, PqDevice])
def test_a_key_that_never_arrives_stops_the_run(make):
    with Network.open() as network:
        sender, reader = network.device(make), network.device(make)
        room_id = network.room([sender.user_id, reader.user_id])
        sender.receive()
        sender.share(room_id)
        network.drop_mail([reader.user_id])
        with pytest.raises(BenchError, match="cannot read"):
            check_readable(room_id, sender, reader)


def test_the_vault_is_set_beside_rsa():
    steps, passphrase = vault.run(QUICK)
    assert all(row.values.keys() == steps.rows[0].values.keys() for row in steps.rows)
    overhead = {row.labels["scheme"]: row.values["overhead_bytes"] for row in steps.rows}
    assert overhead["RSA-2048-OAEP"] == 256 + 16
    assert overhead["ML-KEM-1024"] - overhead["ML-KEM-512"] == 1568 - 768
    assert find(passphrase, function="Argon2id").baseline is passphrase.rows[0]


@pytest.mark.skipif("PQMATRIX_OPENMLS" not in os.environ, reason="PQMATRIX_OPENMLS names no build of loadtest/openmls")
def test_a_filled_mls_tree_makes_a_commit_smaller(bench):
    results = bench("--suites", "rooms", "--room-sizes", "16", "--openmls", os.environ["PQMATRIX_OPENMLS"])
    sent = {row["labels"]["protocol"]: row["values"]["sender_up_bytes"] for row in results["tables"]["rekey"]["rows"]}
    # One ciphertext for each of 15 members, against one for each of 4 levels.
    assert (sent["OpenMLS ML-KEM-1024, fresh"] - sent["OpenMLS ML-KEM-1024, filled"]) // KEM_BYTES == 15 - 4
