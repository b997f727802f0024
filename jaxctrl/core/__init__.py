"""The pure core: arrays, pytrees and keys in, arrays out."""
