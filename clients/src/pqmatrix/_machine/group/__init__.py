"""Epochs, rekeys, and outbound and inbound Megolm sessions."""
