"""The load test: one seeded plan, replayed by each kind of client on a real homeserver."""
