"""Data sets, their files and partitions."""
