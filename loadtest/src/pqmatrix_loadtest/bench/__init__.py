"""Benchmarks without a network. `docs/benchmarks.md` gives the method, and `command.py` lists the suites."""
