"""What learns from labelled text or from a model's own samples: adapters and guides."""
