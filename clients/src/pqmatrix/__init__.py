"""Post-quantum end-to-end encryption for Matrix, as a drop-in for `nio.AsyncClient`.

The names below are the whole public interface.
"""

from ._nio.client import AsyncClient
from ._nio.install import install
from ._types import (
    Blocker,
    CrossSigningError,
    Obstacle,
    Protection,
    RoomStatus,
    Settings,
    StoreError,
    Unreadable,
    VaultError,
    VaultStatus,
)

__all__ = [
    "AsyncClient",
    "Blocker",
    "CrossSigningError",
    "Obstacle",
    "Protection",
    "RoomStatus",
    "Settings",
    "StoreError",
    "Unreadable",
    "VaultError",
    "VaultStatus",
    "install",
]
