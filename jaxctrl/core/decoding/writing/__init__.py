"""A writer's rules as the step applies them: counts, an opening, a closing and a list of words."""
