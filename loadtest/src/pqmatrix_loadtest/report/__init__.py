"""Turns the results of load tests into report.html, and into a few lines for the terminal."""

from .live import live_summary, write_live_report
from .page import write_report
from .text import summary

__all__ = ["live_summary", "summary", "write_live_report", "write_report"]
