"""Required words, banned words, endings and templates become the arrays of a `Constraint`."""
