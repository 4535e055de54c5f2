"""Data, partitions, models and local training."""
