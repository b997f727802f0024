"""The engine: slots, batches and samples."""
