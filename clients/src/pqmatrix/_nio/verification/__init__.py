"""Verification by emoji: of a device as nio does it, and of a person through a request, as Element does."""
