"""Each test here holds the client to a promise of docs/security.md."""

import pytest


@pytest.fixture
async def pair(world):
    alice, bob = await world.people("alice", "bob")
    return alice, bob, await world.room(alice, bob)
