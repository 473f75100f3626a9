"""`pqmatrix chat`: a client for the terminal."""

from .app import run_chat
from .failures import ChatError

__all__ = ["ChatError", "run_chat"]
