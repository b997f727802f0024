"""The resumable training loop and fine-tuning by it, and the learning of guides and vectors."""
