"""The account's own keys: cross-signing, the ML-DSA key, and the places on the server that hold them."""
