"""Results, as tables and as JSON."""

from dataclasses import dataclass, field
from typing import Any

import rich.box
import rich.table
from rich.text import Text


@dataclass(frozen=True)
class Row:
    labels: dict[str, str | int]
    # Each name ends in its unit.
    values: dict[str, float]
    # None for a row that is itself a baseline.
    baseline: "Row | None" = None
    # Worked out from measured rows, and not measured as a whole.
    computed: bool = False

    def ratio(self, name: str) -> float:
        assert self.baseline
        return self.values[name] / self.baseline.values[name]

    def as_json(self) -> dict[str, Any]:
        baseline = self.baseline and {"labels": self.baseline.labels, "values": self.baseline.values}
        return {"labels": self.labels, "values": self.values, "computed": self.computed, "baseline": baseline}


@dataclass(frozen=True)
class Target:
    measure: str
    value: float
    limit: float
    at_least: bool = False
    unit: str = "times"

    @property
    def is_met(self) -> bool:
        return self.value >= self.limit if self.at_least else self.value <= self.limit

    @property
    def wording(self) -> str:
        return f"at {'least' if self.at_least else 'most'} {self.limit:,} {self.unit}"


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    rows: list[Row]
    notes: list[str] = field(default_factory=list)
    # For the closing table.
    targets: list[Target] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        return {"title": self.title, "notes": self.notes, "rows": [row.as_json() for row in self.rows]}

    def __rich__(self) -> rich.table.Table:
        table = rich.table.Table(title=Text(self.title, "bold"), title_justify="left", box=rich.box.SIMPLE_HEAD)
        labels = dict.fromkeys(name for row in self.rows for name in row.labels)
        values = dict.fromkeys(name for row in self.rows for name in row.values)
        for name in labels:
            table.add_column(name, overflow="fold")
        for name in values:
            table.add_column(name.replace("_", " "), justify="right", overflow="fold")
        has_ratios = any(row.baseline for row in self.rows)
        for row in self.rows:
            starts_group = has_ratios and row.baseline is None
            if starts_group and table.row_count:
                table.add_section()
            table.add_row(
                *(str(row.labels.get(name, "")) for name in labels),
                *(_cell(row, name) for name in values),
                style="bold" if starts_group else None,
            )
        return table


def _cell(row: Row, name: str) -> Text:
    if (value := row.values.get(name)) is None:
        return Text("-")
    cell = Text(("~" if row.computed else "") + _number(value))
    if row.baseline and (baseline := row.baseline.values.get(name)):
        cell.append(f" ({_number(value / baseline)}x)", "dim")
    return cell


def _number(value: float) -> str:
    return f"{value:,.0f}" if isinstance(value, int) or value >= 100 else f"{value:.3g}"
