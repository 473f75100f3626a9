"""Turns what the server answers into what a client may see: syncs, history, and events whose key came late."""
