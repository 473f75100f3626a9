"""The pqmatrix module for Synapse. `homeserver.yaml` loads `pqmatrix_synapse.Module`."""

from ._module import Module

__all__ = ["Module"]
