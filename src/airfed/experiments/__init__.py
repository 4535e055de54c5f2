"""Experiment files, overrides and sweeps, and what names a run."""
