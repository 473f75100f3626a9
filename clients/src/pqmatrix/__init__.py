"""Post-quantum end-to-end encryption for Matrix, as a drop-in for `nio.AsyncClient`.

The names below are the whole public interface.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ._recovery_key import new_recovery_key
from ._types import (
    Blocker,
    CrossSigningError,
    IdentityState,
    Obstacle,
    Protection,
    RoomStatus,
    SenderTrust,
    Settings,
    StoreError,
    Unreadable,
    UserIdentity,
    VaultError,
    VaultStatus,
)

if TYPE_CHECKING:
    from ._nio.client import AsyncClient
    from ._nio.install import install
    from ._nio.tokens import Tokens
    from ._nio.verification.handle import Verification
    from ._nio.verification.outcome import VerificationError, VerificationResult
else:
    # Importing nio takes a second, which `pqmatrix --help` should not.
    _LAZY = {
        "AsyncClient": "._nio.client",
        "Tokens": "._nio.tokens",
        "Verification": "._nio.verification.handle",
        "VerificationError": "._nio.verification.outcome",
        "VerificationResult": "._nio.verification.outcome",
        "install": "._nio.install",
    }

    def __getattr__(name):
        if module := _LAZY.get(name):
            return getattr(import_module(module, __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "AsyncClient",
    "Blocker",
    "CrossSigningError",
    "IdentityState",
    "Obstacle",
    "Protection",
    "RoomStatus",
    "SenderTrust",
    "Settings",
    "StoreError",
    "Tokens",
    "Unreadable",
    "UserIdentity",
    "VaultError",
    "VaultStatus",
    "Verification",
    "VerificationError",
    "VerificationResult",
    "install",
    "new_recovery_key",
]
