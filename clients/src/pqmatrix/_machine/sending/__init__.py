"""Choosing a Megolm session for a message, and sharing its key."""
