"""What a live run plans, how it judges deliveries, and its report. None of this needs a server."""

import json
from collections import Counter
from pathlib import Path
from unittest.mock import Mock

import msgspec
import pytest

from pqmatrix_loadtest.live import actions
from pqmatrix_loadtest.live.arm import play_arm
from pqmatrix_loadtest.live.ledger import Ledger
from pqmatrix_loadtest.live.meter import limit_of
from pqmatrix_loadtest.live.orders import Journal, Read, Sent
from pqmatrix_loadtest.live.scenario import DAY, Scenario
from pqmatrix_loadtest.live.society import Society, counts_for
from pqmatrix_loadtest.load.output import read_any_results
from pqmatrix_loadtest.load.workload import read_workload
from pqmatrix_loadtest.report import live_summary, write_live_report

SAMPLE = Path(__file__).parents[1] / "formats" / "live_version_1"


def scenario(devices, **settings):
    workload = msgspec.structs.replace(read_workload(), **settings)
    return Scenario(Society(counts_for(devices, workload), devices, None, workload), workload, 120, None)


def said(script):
    return [action for action in script if isinstance(action, actions.Say)]


@pytest.mark.parametrize("devices", [2, 3, 5, 20, 100, 1000])
@pytest.mark.parametrize("settings", [{}, {"devices_per_user": 1}, {"devices_per_user": 8, "one_to_one_room_share": 1}])
def test_a_script_carries_the_workload_and_gives_enough_samples(devices, settings):
    planned = scenario(devices, **settings)
    society, script = planned.society, planned.steady(is_classical=False)
    assert len(society.first_devices) >= devices
    assert {person for members in society.rooms for person in members} == set(range(len(society.devices)))
    assert len(said(script)) >= 38 * len(society.devices) * 120 / DAY
    mute = {action.device for action in script if isinstance(action, actions.GoOffline | actions.LogOut)}
    samples = 0
    for message in said(script):
        people = society.rooms[message.room]
        assert society.owners[message.device] in people and message.device not in mute
        others = (person for person in people if person != society.owners[message.device])
        samples += sum(device not in mute for person in others for device in society.devices[person])
    assert samples >= 1000
    assert script == scenario(devices, **settings).steady(is_classical=False)
    assert all([planned.ramp(), planned.rekey(), planned.outage(), planned.hoarder()])


def test_a_thousand_devices_have_a_long_tail_of_rooms_and_come_and_go():
    planned = scenario(1000)
    society, script = planned.society, planned.steady(is_classical=True)
    sizes = sorted(map(len, society.rooms))
    assert (len(society.first_devices), sizes[len(sizes) // 2]) == (1000, 2)
    assert society.room_devices(0) >= 300 and sum(size >= 20 for size in sizes) >= 10
    kinds = Counter(type(action).__name__ for action in script)
    assert set(kinds) == {"Say", "Join", "Leave", "GoOffline", "GoOnline", "LogIn", "LogOut"}
    assert sum(len(society.rooms[message.room]) - 1 for message in said(script)) / kinds["Say"] >= 107 / 38
    assert any(message.room == 0 for message in said(script))


def test_upgraded_devices_settle_before_the_steady_state_is_measured():
    planned, conductor = scenario(20), Mock()
    conductor.stage.return_value = read_any_results(SAMPLE).arms["pq-module"].steady
    play_arm("pq-module", conductor, planned, Mock(), ["upgrade"], ramps=False)
    played = [call.args for call in conductor.method_calls if call.args]
    names = [name for name, _ in played]
    assert names.index("upgrade") < names.index("settling") < names.index("steady state")
    assert dict(played)["settling"].actions == [actions.Settle(0, device) for device in planned.society.first_devices]


def test_the_ledger_counts_only_the_right_content_on_entitled_devices():
    users = ["@a", "@a", "@b", "@c", "@d", "@e", "@f", "@new"]
    script = [actions.Leave(0, 4, 7), actions.LogOut(0, 5), actions.GoOffline(0, 3)]
    ledger = Ledger(users, range(7), script)
    ledger.add(Journal(read=[Read("$1", 2, 10.25, 99), Read("$1", 6, 11, 98), Read("$1", 0, 10, 99)]))
    ledger.add(Journal(sent=[Sent("$1", 0, 10, 99, 7, sorted(set(users)))]))
    assert (ledger.decrypted, ledger.unread) == (1, 3)
    ledger.add(Journal(read=[Read("$1", device, 12, 99) for device in (1, 2, 3, 4, 7)]))
    assert (ledger.messages, ledger.decrypted, ledger.unread) == (1, 3, 1)
    assert ledger.latencies_ms(since=0) == {False: [250], True: []}


@pytest.mark.parametrize(
    ("server", "generator", "machine", "median_ms", "limit"),
    [
        (0.5, 0.2, 0.5, 100, "none"),
        (0.95, 0.2, 0.9, 100, "server"),
        (0.5, 0.95, 0.9, 100, "generator"),
        (0.7, 0.7, 0.95, 100, "machine"),
        (None, 0.2, None, 5000, "server"),
        (None, 0.95, None, 5000, "generator"),
        (None, 0.2, None, 100, "none"),
    ],
)
def test_the_limit_is_whatever_could_not_keep_up(server, generator, machine, median_ms, limit):
    assert limit_of(server, generator, machine, median_ms) == limit
    assert limit_of(server, generator, machine, median_ms, fell_behind=True) == limit.replace("none", "server")


def test_the_frozen_results_make_a_report(in_process, folder, capsys):
    in_process("report", str(SAMPLE), "--out=live.html")
    page = (folder / "live.html").read_text()
    text = capsys.readouterr().out
    assert "Devices online at once" in text and "One-time keys hoarded" in text
    assert all(text in page for text in ("A hoarder drains", "pqmatrix_one_time_keys", "messages a second", "<svg"))
    assert "<script" not in page and 'role="alert"' not in page
    with pytest.raises(SystemExit, match="a report of their own"):
        in_process("report", str(SAMPLE), str(SAMPLE))


def test_a_report_shows_failures_and_a_servers_text_as_text(tmp_path):
    results = json.loads((SAMPLE / "results.json").read_bytes())
    results["server"] = cause = "<script>\x1b[2J"
    results["arms"]["pq-module"] |= {"undecryptable": 3, "failed_requests": 2}
    results["arms"]["pq-module"]["steady"] |= {"errors": {cause: 2}, "server_cpu_seconds": None, "server_load": None}
    (tmp_path / "results.json").write_text(json.dumps(results))
    write_live_report(run := read_any_results(tmp_path), tmp_path / "report.html")
    page, text = (tmp_path / "report.html").read_text(), live_summary(run)
    assert "&lt;script&gt;" in page and "<script" not in page and "\x1b" not in text
    for shown in (page, text):
        assert "UNREADABLE MESSAGES: 3" in shown and "FAILED REQUESTS: 2" in shown and "no request failed" not in shown
