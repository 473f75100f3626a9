"""Writes numbers for people. `None` is a figure that the runs cannot give."""

from decimal import Decimal

MISSING = "n/a"


def number(value: float | None) -> str:
    """Three significant digits, or all of the whole ones, and never an exponent."""
    if value is None:
        return MISSING
    return f"{value:,.0f}" if abs(value) >= 100 else format(Decimal(f"{value:.3g}"), "f")


def size(value: float | None) -> str:
    if value is None:
        return MISSING
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if abs(value) < 999.5:
            return f"{number(value)} {unit}"
        value /= 1000
    return f"{number(value)} PB"


def milliseconds(value: float | None) -> str:
    return MISSING if value is None else f"{number(value)} ms"


def percent(share: float | None) -> str:
    return MISSING if share is None else f"{number(share * 100)}%"


def signed_percent(share: float | None) -> str:
    return MISSING if share is None else f"{share:+z,.1%}"


def times(value: float | None, baseline: float | None) -> str:
    """Empty where a ratio would mean nothing, as beside a table that shrank."""
    if value is None or baseline is None or baseline <= 0 or value < 0:
        return ""
    ratio = value / baseline
    return f"{ratio:,.{2 if ratio < 10 else 0}f}\N{MULTIPLICATION SIGN}"


def count(value: int, noun: str) -> str:
    return f"{value:,} {noun}{'' if value == 1 else 's'}"
