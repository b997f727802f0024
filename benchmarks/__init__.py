"""Speed and memory, beside PyTorch baselines. Run `python -m benchmarks --help`."""
