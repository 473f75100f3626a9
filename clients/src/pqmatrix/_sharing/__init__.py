"""Lets several processes use one store at once.

One of them, the *owner*, opens the machine. Each other one is a *guest*: it makes its own requests and syncs, and has
the owner make its calls to the machine. When the owner goes, a guest takes its place.
"""
