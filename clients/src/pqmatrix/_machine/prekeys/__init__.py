"""Prekeys: ours, other devices', and publishing by either route."""
