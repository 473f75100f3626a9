"""The key machine: policy, devices, prekeys, epochs, recovery and the store.

It has no network and no event loop. An operation that needs the server is a generator (a `Flow`)
that yields requests and is sent their responses, so asyncio, gevent and simulations drive the same code.
"""
