"""The stages of a run, its settings and its folder."""
