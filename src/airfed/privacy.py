"""The accountant behind the metric `epsilon`: the exact (ε, δ) of Gaussian mechanisms."""

from airfed.theory.gaussian_mechanism import epsilon_for, mu_for

__all__ = ["epsilon_for", "mu_for"]
