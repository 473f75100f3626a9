"""The live load test as an operator runs it."""

import json
import secrets
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest

from pqmatrix_loadtest.live.results import BURSTS
from pqmatrix_loadtest.load.output import read_any_results
from pqmatrix_loadtest.postgres import find_postgres
from pqmatrix_loadtest.processes import free_port
from pqmatrix_loadtest.results import ARMS
from support.deployments import Observed
from support.loadtest import loadtest
from support.services import require

pytestmark = pytest.mark.timeout(600)


def live(folder, *arguments):
    done = loadtest(folder, "live", "--seconds=3", "--pace=2000", "--out=out", *arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    results = read_any_results(folder / "out")
    for arm in results.arms.values():
        assert (arm.undecryptable, arm.failed_requests) == (0, 0)
        assert arm.steady.decrypted >= arm.steady.latency_ms.samples > 0
        assert arm.peak_online_devices >= results.devices
        assert min(arm.steady.departures, arm.steady.arrivals) > 0
    assert "were decrypted, and no request failed" in (folder / "out/report.html").read_text()
    return results


@pytest.mark.live
def test_every_burst_on_two_servers_with_a_worker(folder):
    require(find_postgres(), "PostgreSQL")
    require(shutil.which("redis-server"), "Redis")
    options = ["--devices=10", "--largest-room=6", "--federate", "--synapse-workers=1", "--bursts", "--no-ramp"]
    results = live(folder, *options, "--arms", "pq-module")
    assert sorted(path.name for path in folder.iterdir()) == ["out", "tiny.yaml"]
    arm = results.arms["pq-module"]
    assert (results.servers, tuple(arm.bursts), arm.ramp) == (2, BURSTS, [])
    assert 6 <= arm.largest_room_devices <= 10
    assert all(burst.decrypted > 0 for burst in arm.bursts.values())
    assert arm.bursts["upgrade"].db_bytes_by_table["pqmatrix_one_time_keys"] > 0
    assert arm.bursts["outage"].arrivals == results.devices
    assert arm.bursts["hoarder"].hoarded_keys > 0
    assert arm.steady.db_bytes_by_table["event_json"] > 0
    assert min(arm.steady.server_cpu_seconds, arm.steady.database_cpu_seconds, arm.steady.server_memory_bytes) > 0


@pytest.mark.live
def test_workers_of_ones_own_play_three_arms_on_a_named_server(folder, postgres):
    with Observed(postgres=postgres) as server, ExitStack() as stack:
        names = [f"live-{secrets.token_hex(4)}" for _ in range(12)]
        (folder / "accounts.json").write_text(json.dumps(server.provision(names + names[:9])))
        port, database = free_port(), server.postgres_arguments
        command = [sys.executable, "-m", "locust", "-f", loadtest(folder, "locustfile", "--live").stdout.strip()]
        command += ["--worker", "--master-host=127.0.0.1", f"--master-port={port}"]
        workers = [stack.enter_context(subprocess.Popen(command, cwd=folder)) for _ in range(2)]
        for worker in workers:
            stack.callback(worker.kill)
        results = live(
            folder,
            *("--devices=6", f"--host={server.url}/", "--accounts=accounts.json", "--no-ramp"),
            *(f"--bind=127.0.0.1:{port}", "--workers=2", f"--metrics={server.metrics_url}"),
            "--database=postgresql://{user}:{password}@{host}:{port}/{dbname}".format(**database),
        )
        assert [worker.wait(30) for worker in workers] == [0, 0]
        in_module = server.sql("SELECT count(*) FROM pqmatrix_devices")
    assert (tuple(results.arms), results.generators) == (ARMS, 2)
    assert len({arm.steady.messages for arm in results.arms.values()}) == 1
    # Only one arm's devices saw the module, and one of them has logged out.
    assert in_module == [(6,)]
    for arm in results.arms.values():
        assert min(arm.steady.server_cpu_seconds, arm.steady.db_bytes_by_table["event_json"]) > 0
        assert arm.steady.database_cpu_seconds is None
    assert database["password"] not in (folder / "out/results.json").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--accounts=a.json"], "name that with --host"),
        (["--devices=10", "--largest-room=11"], "more than --devices"),
        (["--out=tiny.yaml"], "tiny.yaml"),
    ],
)
def test_bad_arguments_are_refused_before_anything_starts(folder, arguments, cause):
    done = loadtest(folder, "live", *arguments)
    assert (done.returncode, done.stdout) == (1, "") and cause in done.stderr and "Traceback" not in done.stderr


def test_too_few_accounts_are_refused_before_any_is_used(folder, server):
    accounts = server.provision(f"few-{secrets.token_hex(4)}" for _ in range(7))
    (folder / "accounts.json").write_text(json.dumps(accounts))
    done = loadtest(folder, "live", "--devices=3", f"--host={server.url}", "--accounts=accounts.json")
    assert done.returncode == 1 and "has 2 devices of 2 users for each of 3 arms" in done.stderr
    assert not server.sql("SELECT 1 FROM rooms WHERE creator LIKE '@few-%'")
