"""Benchmarks. `docs/benchmarks.md` gives the method, and `options.py` lists the suites."""
