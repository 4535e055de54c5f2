"""Pooling, intervals and comparisons. Nothing here draws."""
