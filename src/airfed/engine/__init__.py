"""The training loop, the workers and Ray."""
