"""The field's benchmarks of control, and each method's frontier of control against cost on them."""
