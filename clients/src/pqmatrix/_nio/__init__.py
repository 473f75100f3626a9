"""Drives the machine from a subclass of `nio.AsyncClient`."""

from importlib.metadata import version

# The adapter overrides private methods, and one that silently stopped being called could leak plaintext.
_SUPPORTED = ("0.26.0",)

if (_found := version("matrix-nio")) not in _SUPPORTED:
    raise ImportError(
        f"pqmatrix works with matrix-nio {', '.join(_SUPPORTED)}, but {_found} is installed. "
        f"Run: pip install 'matrix-nio[e2e]=={_SUPPORTED[-1]}'"
    )
