"""Turns the results of load tests into report.html, and into a few lines for the terminal."""

from .page import write_report
from .text import summary

__all__ = ["summary", "write_report"]
live_summary = write_live_report = lambda *a: ""
