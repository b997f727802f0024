"""How a model is moved towards its targets. Each method's file has its settings and defaults, and builds it."""
