"""The endpoints that several parts call."""
