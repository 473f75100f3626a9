"""The account's cross-signing keys, and the secret storage that holds them."""
