"""Moments of the server's weights, when devices arrive independently given a common random state."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from airfed.theory.least_squares import WeightMoments


@dataclass(frozen=True)
class Arrivals:
    likelihood: Float[np.ndarray, " state"]
    success: Float[np.ndarray, "state device"]

    @property
    def nobody(self) -> float:
        return float(self.likelihood @ np.prod(1 - self.success, axis=1))

    def fixed_weights(self, weights: Float[np.ndarray, " device"]) -> WeightMoments:
        """Return the moments of a_i = C_i weights_i, where C_i says that device i arrived."""
        mean, product = _moments(self.success, self.likelihood)
        return WeightMoments(weights * mean, np.outer(weights, weights) * product)

    def renormalised(self, samples: Float[np.ndarray, " device"]) -> WeightMoments:
        """Return the moments of a_i = C_i N_i / Σ C_j N_j, or zero if nobody arrives.

        With 1/n = ∫ e^(-tn) dt and 1/n² = ∫ t e^(-tn) dt, the expectation factors over the devices. The
        trapezoid rule in ln t is exact to about twelve digits here.
        """
        step = 0.3
        mean = np.zeros(len(samples))
        product = np.zeros((len(samples), len(samples)))
        for t in np.exp(np.arange(np.log(1e-13 / samples.sum()), np.log(40 / samples.min()), step)):
            present = self.success * np.exp(-t * samples)
            either = np.maximum(1 - self.success + present, 1e-300)
            first, second = _moments(present / either, self.likelihood * either.prod(axis=1))
            mean += step * t * first
            product += step * t * t * second
        return WeightMoments(samples * mean, np.outer(samples, samples) * product)


def _moments(chance: np.ndarray, likelihood: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = likelihood @ chance
    product = (chance.T * likelihood) @ chance
    np.fill_diagonal(product, mean)
    return mean, product
