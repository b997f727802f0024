"""Word lists and heads become attributes. Their files and their training are here too."""
