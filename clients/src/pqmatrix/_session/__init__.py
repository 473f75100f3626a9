"""The session layer: what every front end does with a logged-in client.

It syncs, makes rooms, composes and describes messages, moves files and classifies failures. It prints nothing, imports
no front end, and stands on the public client, its verification types and `_nio.health` alone.
"""
