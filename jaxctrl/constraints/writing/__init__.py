"""A writer's rules: counts, an opening, a closing, a letter case and a list of words."""
