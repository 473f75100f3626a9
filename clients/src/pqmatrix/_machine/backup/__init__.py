"""Keys that leave or enter outside the protocol: the vault, key files and a stock nio store."""
