"""Training an adapter: by likelihood with control codes, or by PPO."""
