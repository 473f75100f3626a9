"""The planner as an admin runs it."""

import json

import pytest

from pqmatrix_loadtest.database import ReadOnlyDatabase
from pqmatrix_loadtest.errors import CommandError
from pqmatrix_loadtest.homeserver import Homeserver
from pqmatrix_loadtest.load.workload import read_workload
from pqmatrix_loadtest.planner.checks import check, shipped_runs
from pqmatrix_loadtest.planner.survey import survey
from support.world import World, ok

COUNTS = ["--users=1000", "--devices=1600", "--rooms=1300", "--messages=38000"]


@pytest.fixture
def plan(in_process, capsys):
    def run(*arguments):
        in_process("plan", "--json", *arguments)
        return json.loads(capsys.readouterr().out)

    return run


def test_the_model_stays_near_the_runs_that_it_was_not_fitted_to():
    checks = [check(run) for run in shipped_runs() if not run.is_fitted]
    assert len(checks) >= 2
    for run, traffic, total, disk in checks:
        assert len(traffic) == len(total) == len(disk) == 2
        assert max(map(abs, disk.values())) <= 0.15, run.name
        assert max(map(abs, total.values())) <= 0.02, run.name
        # Where almost nothing is added, any miss is a large share of it.
        costly = [arm for arm, added in run.daily_traffic.items() if added >= 0.02 * run.classical_daily_traffic]
        assert all(abs(traffic[arm]) <= 0.15 for arm in costly), run.name


def test_costs_follow_the_counts(plan, folder):
    def module(*arguments):
        return plan(*arguments)["arms"]["pq-module"]

    usual = plan(*COUNTS)
    assert (usual["rooms"], round(usual["messages_per_day"])) == (1300, 38_000)
    stock, base = usual["arms"]["pq-stock"], usual["arms"]["pq-module"]
    assert 0 < base["added_db_bytes_for_keys"] < stock["added_db_bytes_for_keys"]
    # Twice the devices make more first contacts each, so their pools are larger too.
    assert 2 < module(*COUNTS, "--devices=3200")["added_db_bytes_for_keys"] / base["added_db_bytes_for_keys"] < 3
    silent = module(*COUNTS, "--messages=0")
    assert silent["added_wire_bytes_per_day"] == silent["added_wire_bytes_per_day_by_cause"]["prekeys"] > 0
    assert silent["added_db_bytes_per_day"] == 0
    (folder / "smaller.yaml").write_text("kem: ML-KEM-768")
    assert module(*COUNTS, "--workload=smaller.yaml")["added_wire_bytes_per_day"] < base["added_wire_bytes_per_day"]


@pytest.mark.parametrize(
    "counts",
    [
        ["--users=2"],
        ["--users=2", "--rooms=1", "--largest-room=2"],
        ["--users=50", "--rooms=1", "--largest-room=50"],
        ["--users=50", "--largest-room=2"],
        ["--users=100,000,000", "--largest-room=50000"],
    ],
)
def test_any_size_gives_a_plan_with_its_error(in_process, capsys, counts):
    in_process("plan", *counts)
    text = capsys.readouterr().out
    assert all(part in text for part in ("Added traffic a day", "After a year", "error on measured runs", "(fitted)"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Give --users"),
        (["--users=10", "--devices=9"], "fewer than --users"),
        (["--users=10", "--largest-room=11"], "more than --users"),
        (["--users=10", "--database=x.db"], "cannot go with --database"),
        (["--database=missing.db"], "Cannot read Synapse's database"),
        (["--database=tiny.yaml"], "not a database"),
        (["--database=postgresql://me:100%secret@127.0.0.1/db"], "percent-encode any password in it$"),
        (["--users=10", "--against=tiny.yaml"], "does not hold a run's results"),
    ],
)
def test_bad_arguments_name_their_cause(in_process, folder, arguments, cause):
    with pytest.raises(SystemExit, match=cause):
        in_process("plan", *arguments)
    assert not (folder / "missing.db").exists()


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_a_database_is_counted_and_cannot_be_written(request, kind, tmp_path, plan):
    postgres = request.getfixturevalue("postgres") if kind == "postgres" else None
    with Homeserver(module=False, postgres=postgres) as server:
        location = str(server.folder / "homeserver.db")
        if postgres:
            location = "postgresql://{user}:{password}@{host}:{port}/{dbname}".format(**server.postgres_arguments)
        with pytest.raises(SystemExit, match="No device with encryption keys"):
            plan(f"--database={location}")
        async with World(server, tmp_path) as world:
            alice, bob, leaver, _, dormant = await world.people("alice", "bob", "leaver", "bob", "dormant")
            room, old_room = await world.room(alice, bob, leaver), await world.room(alice, bob)
            await alice.say(old_room, "long ago")
            server.sql("UPDATE events SET received_ts = 1")
            ok(await leaver.room_leave(room))
            for speaker in (alice, alice, bob):
                await speaker.say(room, "hello")
        server.stop()
        server.sql("UPDATE devices SET last_seen = 1 WHERE user_id = ?", dormant.user_id)
        census, days = survey(database := ReadOnlyDatabase(location), read_workload())
        [rooms] = census.rooms
        assert (census.users, census.devices, days) == (3, 4, 28)
        assert (rooms.rooms, rooms.people, rooms.devices, rooms.messages, rooms.leaves) == (1, 2, 3, 3 / 28, 1 / 28)
        assert plan(f"--database={location}")["arms"]["pq-module"]["added_wire_bytes_per_day"] > 0
        with pytest.raises(CommandError, match=r"read-?only"):
            database.sql("DELETE FROM events")
