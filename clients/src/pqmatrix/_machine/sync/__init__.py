"""Reading a sync, and the to-device messages in it."""
