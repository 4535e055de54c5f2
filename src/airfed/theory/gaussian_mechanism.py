"""The exact (ε, δ) of Gaussian mechanisms; Balle and Wang (2018), and Dong, Roth and Su (2022).

A mechanism whose output can shift by μ deviations of its noise has

    δ(ε) = Φ(μ/2 - ε/μ) - e^ε Φ(-μ/2 - ε/μ),

and several in a row are one with μ² = Σ μ_t².
"""

import math
from collections.abc import Sequence

import numpy as np

from airfed.core.errors import InputError

_CERTAIN = 40.0
"""Φ is one from here on."""


def epsilon_for(mu: float | Sequence[float], delta: float = 1e-5) -> float:
    """Return the least ε for which some Gaussian mechanisms together are (ε, δ)-differentially private.

    Args:
        mu: μ, the sensitivity over the noise's standard deviation, or that of each round.
        delta: δ, between zero and one.

    Example:
        >>> from airfed import privacy
        >>> round(privacy.epsilon_for([1 / 10] * 100, delta=1e-5), 6)
        4.377178
    """
    from scipy import optimize, special

    _check_delta(delta)
    rounds = np.asarray(mu, float)
    if not (rounds >= 0).all():
        raise InputError(f"mu must be numbers of 0 or more, unlike {mu!r}.")
    total = float(np.linalg.norm(rounds))
    if math.isinf(total):
        return math.inf
    at_zero = min(total / 2, _CERTAIN)
    if _delta(at_zero, total) <= delta:
        return 0.0
    lowest = special.ndtri(delta) - 1
    margin = optimize.brentq(lambda margin: _delta(margin, total) - delta, lowest, at_zero, xtol=1e-14)
    return total * (total / 2 - margin)


def mu_for(epsilon: float, delta: float = 1e-5) -> float:
    """Return the largest μ that is (ε, δ)-differentially private. Each of T equal rounds may have μ/√T.

    Args:
        epsilon: ε, above zero.
        delta: δ, between zero and one.

    Example:
        >>> from airfed import privacy
        >>> round(privacy.mu_for(4.377178, delta=1e-5), 5)
        1.0
    """
    from scipy import optimize, special

    _check_delta(delta)
    if not 0 < epsilon < math.inf:
        raise InputError(f"epsilon = {epsilon!r} must be a finite number above zero.")

    def mu_at(margin: float) -> float:
        """Solve margin = μ/2 - ε/μ, in the form that does not cancel."""
        root = math.sqrt(margin**2 + 2 * epsilon)
        return margin + root if margin > 0 else 2 * epsilon / (root - margin)

    lowest = special.ndtri(delta) - 1
    found = optimize.brentq(
        lambda margin: _delta(margin, mu_at(margin)) - delta, lowest, _CERTAIN, xtol=1e-14
    )
    return mu_at(found)


def _delta(margin: float, mu: float) -> float:
    """Return δ at margin = μ/2 - ε/μ. In this form e^ε cannot overflow."""
    from scipy import special

    tail = math.exp(-(margin**2) / 2) * special.erfcx((mu - margin) / math.sqrt(2)) / 2
    return float(special.ndtr(margin) - tail)


def _check_delta(delta: float) -> None:
    if not 0 < delta < 1:
        raise InputError(f"delta = {delta!r} must lie between 0 and 1, such as 1e-5.")
