"""Plots as inline SVG. Each arm has its own hatch and marker, so none depends on colour."""

import io
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from ..results import CLASSICAL, PQ_MODULE, PQ_STOCK, Results
from . import projection, units
from .breakdown import Breakdown


class _Look(NamedTuple):
    colour: str
    hatch: str
    marker: str
    line: str


_LOOKS = {
    CLASSICAL: _Look("#c8ccd0", "", "o", ":"),
    PQ_STOCK: _Look("#f0b040", "////", "^", "--"),
    PQ_MODULE: _Look("#0b62a4", "", "s", "-"),
}
_INK = "#1c2126"
# Inches. This narrow, the text stays legible when a phone shrinks the plot.
_WIDTH = 4.4


def bars(breakdown: Breakdown, title: str) -> Markup:
    """A group of bars for each part, and in it a bar for each arm."""
    if not breakdown:
        return Markup()
    arms = list(next(iter(breakdown.values())))
    # A part's name takes the line above its bars, since a table's name can be as wide as the plot.
    pitch = len(arms) + 1.9

    def draw(axes: Axes) -> None:
        for offset, arm in enumerate(arms):
            sizes = [by_arm[arm] for by_arm in breakdown.values()]
            places = [group * pitch + offset for group in range(len(sizes))]
            look = _LOOKS[arm]
            axes.barh(places, sizes, 0.85, color=look.colour, hatch=look.hatch, ec=_INK, lw=0.5, label=arm)
            for place, size in zip(places, sizes, strict=True):
                axes.annotate(
                    units.size(size), (max(size, 0), place), (3, 0), textcoords="offset points", va="center", size=8.5
                )
        for group, name in enumerate(breakdown):
            axes.text(0, group * pitch - 0.7, name, transform=axes.get_yaxis_transform(), in_layout=False)
        axes.set_ylim(len(breakdown) * pitch - 2.2, -1.8)
        every = [size for by_arm in breakdown.values() for size in by_arm.values()]
        low, high = min(0, *every), max(0, *every)
        # The room on the right is for the longest bar's label.
        axes.set_xlim(low, high + 0.17 * (high - low) or 1)
        axes.set_axis_off()

    return _plot(draw, title, height=0.6 + 0.155 * pitch * len(breakdown))


def trend(runs: Sequence[Results], measure: Callable[[projection.Cost], float | None], title: str) -> Markup:
    """A cost for each user, against the size of the run."""

    def draw(axes: Axes) -> None:
        for arm in projection.arms_of(runs[-1]):
            costs = [(run.provisioned_users, measure(projection.fit([run], arm))) for run in runs]
            _line(axes, arm, costs)
        sizes = sorted({run.provisioned_users for run in runs})
        axes.set_xscale("log")
        axes.set_xticks(sizes, [f"{users:,}" for users in sizes])
        axes.minorticks_off()
        axes.set_xlabel("Provisioned users")
        # From zero, or a flat line would look steep.
        axes.set_ylim(min(0, axes.get_ylim()[0]), axes.get_ylim()[1] * 1.1)
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        axes.yaxis.set_major_formatter(EngFormatter("B"))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color="#e4e7ea")

    return _plot(draw, title, height=2.8)


def load(curves: Mapping[str, Sequence[tuple[float, float | None]]], title: str) -> Markup:
    """For each arm, a share of one core against messages a second."""
    if all(share is None for curve in curves.values() for _, share in curve):
        return Markup()

    def draw(axes: Axes) -> None:
        for arm, curve in curves.items():
            _line(axes, arm, curve)
        axes.set_xlabel("Messages a second")
        axes.set_xlim(left=0)
        axes.set_ylim(0, max(1, axes.get_ylim()[1]))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color="#e4e7ea")

    return _plot(draw, title, height=2.8)


def _line(axes: Axes, arm: str, points: Sequence[tuple[float, float | None]]) -> None:
    known, look = [(x, y) for x, y in points if y is not None], _LOOKS[arm]
    axes.plot(
        [x for x, _ in known],
        [y for _, y in known],
        color=_INK if arm == CLASSICAL else look.colour,
        ls=look.line,
        marker=look.marker,
        mfc=look.colour,
        mec=_INK,
        label=arm,
    )


def _plot(draw: Callable[[Axes], None], title: str, height: float) -> Markup:
    with matplotlib.rc_context():
        # The user's matplotlibrc must not change the page.
        matplotlib.rcdefaults()
        # Text stays text, a name with dollars is no formula, and the ids repeat from run to run but not plot to plot.
        matplotlib.rcParams.update({"svg.fonttype": "none", "text.parse_math": False, "svg.hashsalt": title})
        figure = Figure(figsize=(_WIDTH, height), layout="constrained")
        draw(figure.add_subplot())
        figure.legend(loc="outside upper left", ncols=3, frameon=False, columnspacing=1.2, borderaxespad=0)
        file = io.StringIO()
        figure.savefig(file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = file.getvalue()
    # The groups' ids would collide on one page, and nothing refers to them.
    svg = re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :])
    # matplotlib has escaped the text in it.
    return Markup('<figure><figcaption>{0}</figcaption><div role="img" aria-label="{0}">{1}</div></figure>').format(
        title, Markup(svg)
    )
