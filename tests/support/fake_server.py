"""The in-memory homeserver, which the benchmarks use too."""

from pqmatrix_loadtest.bench.fake_server import FakeServer, copy_database

__all__ = ["FakeServer", "copy_database"]
