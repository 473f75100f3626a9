"""The load test as an operator runs it."""

import json
import secrets
import subprocess
import sys
from contextlib import ExitStack

import msgspec
import pytest

from pqmatrix_loadtest.postgres import find_postgres
from pqmatrix_loadtest.processes import free_port
from pqmatrix_loadtest.results import ARMS, Results
from support.loadtest import loadtest
from support.services import require


def locust(folder, *arguments):
    command = [sys.executable, "-m", "locust", "-f", loadtest(folder, "locustfile").stdout.strip(), *arguments]
    return subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def test_three_arms_play_the_same_plan(folder, in_process):
    require(find_postgres(), "PostgreSQL")
    done = loadtest(folder, "run", "--users=104", "--active=4", "--workload=tiny.yaml", "--out=out")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "on PostgreSQL" in done.stdout
    assert sorted(path.name for path in folder.iterdir()) == ["out", "tiny.yaml"]
    results = msgspec.json.decode((folder / "out/results.json").read_bytes(), type=Results)
    assert tuple(results.arms) == ARMS
    for name, arm in results.arms.items():
        steady = arm.steady
        assert (arm.decrypted, arm.undecryptable) == (arm.onboarding.messages_on_wire + steady.messages_on_wire, 0)
        assert steady.messages == results.arms["classical"].steady.messages == 2 * steady.messages_on_wire > 0
        sent = steady.wire_bytes_by_purpose["sending messages"]
        assert steady.scaled_wire_bytes_by_purpose["sending messages"] == 2 * sent
        assert steady.scaled_db_bytes_by_table["event_json"] == 2 * steady.db_bytes_by_table["event_json"]
        assert ("fetching ciphertexts" in steady.wire_bytes_by_purpose) == (name == "pq-module")
        assert arm.dormant_db_bytes > 100 * 50 * 300
        assert min(steady.server_cpu_seconds, steady.database_cpu_seconds, steady.latency_ms.p50) > 0
    assert (folder / "out/report.html").exists()
    in_process("report", "out", "--out=all.html")
    assert (folder / "all.html").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "--users=3", "--active=4"], "more than --users"),
        (["run", "--workload=missing.yaml"], "missing.yaml"),
        (["run", "--out=tiny.yaml"], "tiny.yaml"),
        (["report", "tiny.yaml"], "does not hold a run's results"),
    ],
)
def test_bad_arguments_are_refused_before_anything_starts(in_process, capsys, arguments, cause):
    with pytest.raises(SystemExit, match=cause):
        in_process(*arguments)
    assert not capsys.readouterr().out


def test_locust_has_no_default_server(folder):
    (folder / "accounts.json").write_text("[]")
    process = locust(folder, "--headless", "--accounts=accounts.json")
    assert "--host" in process.communicate()[1]
    assert process.returncode == 1


def test_a_master_deals_communities_to_workers(folder, server):
    accounts = server.provision(f"worker-{secrets.token_hex(4)}" for _ in range(4))
    (folder / "accounts.json").write_text(json.dumps(accounts))
    port = free_port()
    options = ["--master", "--master-bind-host=127.0.0.1", f"--master-bind-port={port}", "--expect-workers=2"]
    options += ["--headless", "--users=2", "--spawn-rate=2"]
    options += [f"--host={server.url}", "--accounts=accounts.json", "--workload=tiny.yaml"]
    with ExitStack() as stack:
        for arguments in [["--worker", "--master-host=127.0.0.1", f"--master-port={port}"]] * 2 + [options]:
            process = stack.enter_context(locust(folder, *arguments))
            stack.callback(process.kill)
        _, log = process.communicate()
    assert process.returncode == 0, log
    assert "2 of 2 communities finished" in log and " 0 undecryptable" in log
