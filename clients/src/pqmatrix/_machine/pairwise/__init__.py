"""Sessions with one device, post-quantum or Olm, and the queue of to-device messages."""
