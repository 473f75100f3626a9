"""Throwaway homeservers, the demo and load tests. The `pqmatrix-loadtest` command is the only public interface."""
