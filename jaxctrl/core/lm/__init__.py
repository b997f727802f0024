"""Language models: the contract, the cache and the shared transformer."""
