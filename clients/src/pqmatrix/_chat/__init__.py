"""`pqmatrix chat`: a client for the terminal. It stands on the public client alone."""

from .app import run_chat
from .failures import ChatError

__all__ = ["ChatError", "run_chat"]
