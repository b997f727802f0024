"""Finding a method and a strength."""
