"""The figures here are invented, and round so that the expected ones can be worked out by hand."""

import re
from html.parser import HTMLParser

import pytest
from msgspec.structs import replace

from pqmatrix_loadtest.report import breakdown, projection, summary, tables, units, workload, write_report
from pqmatrix_loadtest.results import ARMS, CLASSICAL, PQ_MODULE, PQ_STOCK, Arm, Host, Latency, Phase, Results

FACTORS = {CLASSICAL: 1, PQ_STOCK: 2, PQ_MODULE: 1.05}
HOSTILE = "</svg><script>alert(1)</script> $\\bad{$ [/red]"


def phase(users, days, factor, purpose="syncing"):
    """At a factor of 1, a user's day costs 100 kB of traffic and 50 kB of disk."""
    scale = users * days * factor
    wire = {purpose: round(70_000 * scale), "sending messages": round(30_000 * scale)}
    disk = {"event_json": round(51_000 * scale), "device_inbox": round(-1000 * scale)}
    return Phase(
        simulated_days=days,
        wall_seconds=10,
        messages=1000,
        messages_on_wire=100,
        requests=500,
        wire_bytes_by_purpose={name: size // 10 for name, size in wire.items()},
        scaled_wire_bytes_by_purpose=wire,
        db_bytes_by_table={name: size // 10 for name, size in disk.items()},
        scaled_db_bytes_by_table=disk,
        wire_bytes_per_user_day=100_000 * factor,
        db_bytes_per_user_day=50_000 * factor,
        sent_per_user_day=38,
        received_per_user_day=107,
        latency_ms=Latency(samples=100, p50=20, p95=40, p99=80),
        server_cpu_seconds=5,
        database_cpu_seconds=2,
        claims=40,
        claims_per_user_day=0.5,
        last_resort_claims=4,
    )


def results(users=100, active=10, *, cost=1, arms=ARMS, days=10, purpose="syncing", **changes):
    def arm(factor):
        return Arm(
            wire_bytes=1,
            db_bytes=1,
            decrypted=1000,
            undecryptable=0,
            failed_requests=0,
            dormant_db_bytes=round((users - active) * 20_000 * factor),
            onboarding=phase(active, 2, factor, purpose),
            steady=phase(active, days, factor, purpose),
        )

    run = Results(
        host=Host(cpu="Test CPU", cores=2, memory_bytes=8 * 10**9, system="Linux", python="3.11", synapse="1.163"),
        database="PostgreSQL 15.4",
        kem="ML-KEM-1024",
        workload={"community_size": 12},
        sampled_share=0.1,
        provisioned_users=users,
        provisioned_devices=users + active,
        active_users=active,
        active_devices=2 * active,
        simulated_days=days + 2,
        wall_seconds=60,
        arms={name: arm(FACTORS[name] * cost) for name in arms},
    )
    return replace(run, **changes)


def with_arm(run, name, **changes):
    return replace(run, arms={**run.arms, name: replace(run.arms[name], **changes)})


def said(runs):
    return " ".join(summary(runs).split())


class Page(HTMLParser):
    def __init__(self, runs, folder):
        super().__init__()
        self.tags, self.attributes, self._text = [], [], []
        write_report(runs, folder / "report.html")
        self.feed((folder / "report.html").read_text(encoding="utf-8"))
        self.text = " ".join(" ".join(self._text).replace("\N{MULTIPLICATION SIGN}", "x").split())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self._text.append(data)


def test_a_projection_is_linear_in_users_and_days():
    cost = projection.fit([results()], CLASSICAL).for_users(1000, dormant=500)
    assert (cost.daily_wire, cost.daily_disk, cost.daily_claims) == (100e6, 50e6, 500)
    assert (cost.onboarding_wire, cost.onboarding_disk, cost.dormant_disk) == (200e6, 100e6, 10e6)
    assert cost.disk_after(10) == 100e6 + 10 * 50e6 + 10e6


def test_runs_weigh_by_their_users_and_days():
    cost = projection.fit([results(100, 10), results(1000, 10, cost=2, days=30)], CLASSICAL)
    assert (cost.daily_wire, cost.onboarding_wire) == (175_000, 300_000)


def test_what_no_run_measured_is_unknown_and_not_zero():
    cost = projection.fit([results(10, 10, days=0)], CLASSICAL)
    assert cost.daily_wire is cost.dormant_disk is cost.for_users(5).disk_after(1) is None


def test_the_check_learns_nothing_from_the_largest_run_or_its_repeat():
    largest = results(10_000, 40, cost=1.25)
    check = projection.check([largest, results(100, 10), largest, results(1000, 20)])[CLASSICAL]
    assert (check.predicted.daily_wire, check.measured.daily_wire) == (4e6, 5e6)
    assert check.predicted.dormant_disk == 9960 * 20_000
    assert projection.error(check.predicted.daily_wire, check.measured.daily_wire) == pytest.approx(-0.2)


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([results()], "model is unchecked"),
        ([results(), results()], "model is unchecked"),
        ([results(arms=[CLASSICAL]), results(1000, arms=[PQ_MODULE])], "model is unchecked"),
        ([results()], "Traffic 100 kB 200 kB (2.00x) 105 kB (1.05x)"),
        ([results()], "Projection: 1,000,000 users, all active Traffic a day 100 GB"),
        ([results()], "No unreadable message in 3,000 deliveries"),
        ([results(), results(1000, 20, cost=1.05)], "stays flat"),
        ([results(), results(1000, 20, cost=1.25)], "does not stay flat"),
        ([results(), results(1000, 20, cost=1.25)], "rough guide"),
        ([results(), results(1000)], "adds only dormant users"),
        ([results(database="SQLite", workload={}), results(1000)], "more than size (database, community_size)"),
        ([with_arm(results(), PQ_STOCK, failed_requests=2)], "FAILED REQUESTS: 2 (pq-stock, 100 users)"),
        ([results(workload={"received_per_user_day": 200})], "received 107 messages a day where"),
        ([with_arm(results(), PQ_STOCK, decrypted=0)], "NOTHING WAS DECRYPTED"),
    ],
)
def test_the_summary_says(runs, expected):
    assert expected in said(runs)
    assert summary(runs).isascii()


@pytest.mark.parametrize("runs", [[], [results(arms=[])]])
def test_nothing_to_report_is_refused(runs):
    with pytest.raises(ValueError, match="at least one run"):
        summary(runs)


@pytest.mark.parametrize(
    ("size", "text"),
    [(0, "0 B"), (999.6, "1 kB"), (-1234, "-1.23 kB"), (2.5e12, "2.5 TB"), (4.13e-5, "0.0000413 B"), (None, "n/a")],
)
def test_sizes(size, text):
    assert units.size(size) == text


@pytest.mark.parametrize(
    ("name", "value", "source"),
    [
        ("sent_per_user_day", 38.0, workload.STUDY),
        ("sent_per_user_day", 50, "assumption"),
        ("offline_share", 0.2, "assumption"),
        ("seed", 1, "method"),
    ],
)
def test_only_the_studys_own_figures_are_credited_to_it(name, value, source):
    assert workload.source(name, value) == source


def test_a_percentile_needs_enough_samples():
    run = results(arms=[CLASSICAL])
    steady = replace(run.arms[CLASSICAL].steady, latency_ms=Latency(samples=20, p50=20, p95=40, p99=80))
    rows = dict(tables.service(with_arm(run, CLASSICAL, steady=steady)).groups)["Steady state"]
    assert [row.cells[0].text for row in rows[:3]] == ["20 ms", "40 ms", "n/a"]


def test_small_tables_are_summed_and_not_lost():
    run = results(arms=[CLASSICAL])
    sizes = {f"table{number}": 100 * number for number in range(1, 31)}
    run = with_arm(run, CLASSICAL, steady=replace(run.arms[CLASSICAL].steady, scaled_db_bytes_by_table=sizes))
    parts = breakdown.disk(run, steady=True)
    assert (next(iter(parts)), list(parts)[-1]) == ("table30", "20 other tables")
    assert sum(part[CLASSICAL] for part in parts.values()) == sum(sizes.values()) / 100


def test_the_page_of_three_runs_checks_the_model_and_shouts_about_any_run(tmp_path):
    broken = with_arm(results(), PQ_MODULE, undecryptable=3)
    page = Page([results(10_000, 40, cost=1.25), broken, results(1000, 20)], tmp_path)
    assert page.text.index("UNREADABLE MESSAGES: 3 of 1,003") < page.text.index("an active user costs")
    assert "No unreadable message" not in page.text
    assert "Predicted 4 MB 8 MB 4.2 MB Measured 5 MB 10 MB 5.25 MB Error -20.0% -20.0% -20.0%" in page.text
    assert re.findall(r"Projection: ([\d,]+) users", page.text) == ["10,000", "100,000", "1,000,000"]
    ids = [value for name, value in page.attributes if name == "id"]
    assert len(ids) == len(set(ids))


def test_the_page_stands_alone_and_escapes_text(tmp_path):
    page = Page([results(purpose=HOSTILE, database=HOSTILE, workload={HOSTILE: HOSTILE})], tmp_path)
    assert "svg" in page.tags
    assert not {"script", "link", "img", "image", "iframe"} & set(page.tags)
    assert all(value.startswith("#") for name, value in page.attributes if name.endswith(("href", "src")))
    assert f"{HOSTILE} {HOSTILE} assumption" in page.text
    assert "model is unchecked" in page.text


def test_a_page_without_a_baseline_or_a_steady_state(tmp_path):
    page = Page([results(10, 10, arms=[PQ_MODULE], days=0)], tmp_path)
    assert "no classical arm" in page.text
    assert not re.search(r"\d\.\d\dx|\bnan\b|None", page.text)
