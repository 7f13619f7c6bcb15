"""A bounded soak on loopback: `python -m benchmarks.soak [--calls N]`."""
