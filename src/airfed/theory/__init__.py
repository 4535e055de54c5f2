"""The papers' bounds and the exact predictor, as plain functions."""
