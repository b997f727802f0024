"""The resumable training loop, with its checkpoints and metrics, and fine-tuning by it."""
