"""The HTTP endpoints that a client meets. `routes.py` lists them all."""
