"""The report in a few lines of plain text."""

import io
import textwrap

from rich.console import Console
from rich.table import Table

from ..results import Results
from . import findings, projection, tables

_WIDTH = 100


def summary(runs: list[Results]) -> str:
    runs = projection.by_size(runs)
    run = runs[-1]
    table = tables.per_user(run)
    ((heading, rows),) = tables.projected(runs, projection.PROJECTED_USERS[-1:]).groups
    table.groups.append((heading, rows[:2]))
    before = [f"Measured: {findings.scope(run)}.", findings.headline(run)]
    # Failures come last, where a terminal leaves them in view.
    after = [
        findings.mismatch(runs),
        findings.shortfall(run),
        findings.flatness(runs),
        findings.model_check(runs),
        *(findings.failures(runs) or [findings.all_read(runs)]),
    ]
    # Not every terminal can encode the multiplication sign.
    return "\n\n".join([_wrap(before), _grid(table), _wrap(after)]).replace("\N{MULTIPLICATION SIGN}", "x")


def _wrap(sentences: list[str]) -> str:
    return "\n".join(textwrap.fill(sentence, _WIDTH, break_on_hyphens=False) for sentence in sentences if sentence)


def _grid(table: tables.Table) -> str:
    grid = Table("", box=None, pad_edge=False)
    for arm in table.columns:
        grid.add_column(arm, justify="right")
    for heading, rows in table.groups:
        grid.add_row(heading)
        for row in rows:
            grid.add_row(f"  {row.label}", *(f"{c.text} ({c.ratio})" if c.ratio else c.text for c in row.cells))
    file = io.StringIO()
    Console(file=file, width=_WIDTH, color_system=None, markup=False).print(grid)
    return "\n".join(line.rstrip() for line in file.getvalue().splitlines())
