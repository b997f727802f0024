"""The options of generation: their declarations, the presets and control files."""
