"""The experiment, the training loop, the run store and sweeps."""
