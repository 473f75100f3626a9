"""Turning sealed keys and encrypted room events into labelled plaintext."""
