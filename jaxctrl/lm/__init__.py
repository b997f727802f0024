"""The language-model contract, and the models that meet it."""
