"""A live run's report.html, and its few lines for the terminal."""

from pathlib import Path

from ..live.results import LiveResults
from . import breakdown, live_findings, live_tables, tables, workload
from .page import render
from .text import grid, wrap


def write_live_report(run: LiveResults, path: Path) -> None:
    from . import plots

    arms = list(run.arms)
    wire = {"Steady state: traffic": breakdown.ranked({n: a.steady.wire_bytes_by_purpose for n, a in run.arms.items()})}
    # With the upgrade burst, set-up publishes only classical keys.
    keys = [arm.bursts.get("upgrade", arm.set_up).db_bytes_by_table for arm in run.arms.values()]
    upgrades = any("upgrade" in arm.bursts for arm in run.arms.values())
    disk = {
        title: breakdown.largest_tables({name: grown or {} for name, grown in zip(arms, growth, strict=True)})
        for title, growth in (
            ("Steady state: growth", [arm.steady.db_bytes_by_table for arm in run.arms.values()]),
            ("Upgrading: growth" if upgrades else "Publishing keys: growth", keys),
        )
        if any(growth)
    }
    curves = {
        name: [(live_findings.rate(stage), stage.server_load) for stage in (arm.steady, *arm.ramp)]
        for name, arm in run.arms.items()
        if arm.ramp
    }
    page = render(
        "live.html",
        run=run,
        arms=arms,
        findings=live_findings,
        tables=live_tables,
        workload=workload,
        wire_table=tables.parts(wire, arms),
        disk_table=tables.parts(disk, arms),
        wire_plots=[plots.bars(parts, title) for title, parts in wire.items()],
        disk_plots=[plots.bars(parts, title) for title, parts in disk.items()],
        load_plot=plots.load(curves, "The busiest Synapse process, as people talk faster"),
    )
    path.write_text(page, encoding="utf-8")


def live_summary(run: LiveResults) -> str:
    before = [f"Measured: {live_findings.scope(run)}.", *live_findings.headlines(run)]
    after = [live_findings.limit(name, arm) for name, arm in run.arms.items()]
    after += live_findings.failures(run) or [live_findings.all_read(run)]
    shown = (live_tables.overview(run), live_tables.bursts(run), live_tables.errors(run))
    return "\n\n".join([wrap(before), *(grid(table) for table in shown if table), wrap(after)])
