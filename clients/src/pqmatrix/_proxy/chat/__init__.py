"""The chat with the proxy: a room that exists only locally, in which the user gives commands."""
