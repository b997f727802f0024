"""A name or a folder becomes a model with its tokenizer."""
