"""Linear classifiers on a model's hidden states."""
