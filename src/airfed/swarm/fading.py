"""Fading on a swarm's links: draws for training, and the law of the same draws for design."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float


@dataclass(frozen=True)
class Rician:
    """Unit-mean Rician power, independent for each link, direction and round."""

    factor: float
    error: float = 1e-13
    """The most by which `exceeds` may fall short. It does so only where the chance is small."""

    def draw(
        self,
        interferers: Float[np.ndarray, "*link interferer"],
        noise: np.ndarray | float,
        generator: np.random.Generator,
    ) -> Float[np.ndarray, "*link"]:
        """Return the SINR per watt of mean wanted power, given the interferers' mean powers."""
        shape = (*interferers.shape[:-1], 1 + interferers.shape[-1])
        powers = generator.noncentral_chisquare(2, 2 * self.factor, shape) / (2 * self.factor + 2)
        return powers[..., 0] / ((powers[..., 1:] * interferers).sum(axis=-1) + noise)

    def exceeds(
        self,
        level: Float[np.ndarray, "row column"],
        interferers: Float[np.ndarray, "row interferer"],
        noise: float,
    ) -> Float[np.ndarray, "row column"]:
        """Return the chance that `draw` gives at least `level`."""
        from airfed.kernels.cpu import rician

        level = np.ascontiguousarray(level)
        interferers = np.ascontiguousarray(interferers)
        tail = _poisson_tail(self.factor, self.error)
        return rician.beats(level, interferers, float(noise), float(self.factor), tail)


@functools.lru_cache(maxsize=32)
def _poisson_tail(mean: float, error: float) -> np.ndarray:
    from scipy.special import pdtrc

    tail = np.append(1.0, pdtrc(np.arange(math.ceil(mean + 10 * math.sqrt(mean) + 20)), mean))
    return tail[tail > error]
