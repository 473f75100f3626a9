"""A Synapse to try pqmatrix on, a demo, benchmarks and load tests.

This package has no public Python API: any module or name in it may change in any release. Use the
`pqmatrix-loadtest` command and the files that it reads and writes.
"""
