"""A follower's fluid antenna, which takes the port with the best SINR on each link.

The best of correlated ports has no closed form. So the design reads its law from tables, made from a fixed
quasi-random sample of the same fading that training draws.
"""

import functools
import math
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from jaxtyping import Float
from pydantic import Field, model_validator

from airfed.core.component import Component, Count, NonNegative
from airfed.core.errors import SettingError
from airfed.radio import correlation

SAMPLES = 2**15
QUANTILES = 61
_LOGITS = np.linspace(-7.5, 7.5, QUANTILES)
_NOISE_STEP = math.log(2) / 4
"""Tables lie this far apart in log noise, so that a solver can vary the bandwidth at little cost."""


class Antenna(Component):
    """A fluid antenna on each follower, which takes its best port on each link.

    The ports lie on a line along the x axis, with Jakes correlation. This model is ours, and not the paper's.
    """

    ports: Annotated[Count, Field(le=64)] = 1
    """The number of places among which the antenna can switch. One port is the paper's fixed antenna."""
    aperture: Annotated[NonNegative, Field(le=10)] = 0.5
    """The distance from the first port to the last, in wavelengths. The default is our assumption."""

    @model_validator(mode="after")
    def _check_ports(self) -> Self:
        if "ports" not in self.model_fields_set and not self.is_default("aperture"):
            raise SettingError("aperture", "has no effect, since the antenna has one port. Set ports too.")
        return self


@dataclass(frozen=True)
class BestPort:
    """Rician fading on one link of one follower, with the methods of `Rician`."""

    factor: float
    antenna: Antenna
    bearings: tuple[float, ...]
    """From the follower to the leader, and then to each interferer."""
    receives: bool
    """If the follower sends instead, its port has no effect on the interference."""

    def draw(
        self, interferers: Float[np.ndarray, "round interferer"], noise: float, generator: np.random.Generator
    ) -> Float[np.ndarray, " round"]:
        powers = self.powers(generator.standard_normal((len(interferers), *self.shape)))
        interference = np.einsum("rj,rju->ru", interferers, powers[:, 1:])
        return (powers[:, 0] / (interference + noise)).max(axis=1)

    def exceeds(
        self,
        level: Float[np.ndarray, "row column"],
        interferers: Float[np.ndarray, "row interferer"],
        noise: float,
    ) -> Float[np.ndarray, "row column"]:
        from airfed.kernels.cpu import rician

        below, part = divmod(math.log(noise) / _NOISE_STEP, 1)
        lower = _table(self, interferers.tobytes(), len(level), below)
        upper = _table(self, interferers.tobytes(), len(level), below + 1)
        between = (1 - part) * lower + part * upper
        return rician.look_up(np.ascontiguousarray(level), between, _LOGITS)

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of the normal numbers in one draw: sources, modes, and a real and an imaginary part."""
        return len(self.bearings), self._mixing.shape[1], 2

    def powers(
        self, normals: Float[np.ndarray, "draw source mode 2"]
    ) -> Float[np.ndarray, "draw source port"]:
        """Return the fading power from the leader and each interferer. The ports share each one's ray."""
        places = correlation.port_places(self.antenna.ports, self.antenna.aperture)
        rays = correlation.ray(places, self.bearings)
        gains = math.sqrt(self.factor) * rays + (normals @ [1, 1j]) @ self._mixing.T / math.sqrt(2)
        powers = np.abs(gains) ** 2 / (self.factor + 1)
        if self.receives:
            return powers
        # The leader has one antenna, which hears the best port and any one draw of each interferer.
        powers[:, 0, 0] = powers[:, 0].max(axis=1)
        return powers[..., :1]

    @property
    def _mixing(self) -> np.ndarray:
        return correlation.jakes_factor(self.antenna.ports, self.antenna.aperture)


@functools.lru_cache(maxsize=4)
def _sample(link: BestPort) -> Float[np.ndarray, "source port draw"]:
    return np.ascontiguousarray(link.powers(_normals(link.shape)).transpose(1, 2, 0), np.float32)


@functools.lru_cache(maxsize=4)
def _normals(shape: tuple[int, int, int]) -> np.ndarray:
    from scipy.special import ndtri
    from scipy.stats import qmc

    sources, modes, parts = shape
    points = qmc.Sobol(math.prod(shape), seed=0).random(SAMPLES) + 2.0**-31
    # Sobol's first dimensions are its best, so they go to the strongest modes.
    return ndtri(points).reshape(SAMPLES, modes, sources, parts).swapaxes(1, 2)


@functools.lru_cache(maxsize=4_096)
def _table(
    link: BestPort, interferers: bytes, rows: int, noise_index: float
) -> Float[np.ndarray, "row quantile"]:
    """Return the logarithm of the SINR per watt that is undershot with each chance of `_LOGITS`."""
    from airfed.kernels.cpu import rician

    noise = math.exp(noise_index * _NOISE_STEP)
    means = np.frombuffer(interferers).reshape(rows, len(link.bearings) - 1)
    # Relative to the whole disturbance, so that float32 neither overflows nor underflows.
    total = means.sum(axis=1) + noise
    shares = (np.c_[np.full(rows, noise), means] / total[:, None]).astype(np.float32)
    ranks = (SAMPLES / (1 + np.exp(-_LOGITS))).astype(int)
    quantiles = [np.sort(rician.best_sinr(_sample(link), row))[ranks] for row in shares]
    return np.log(np.array(quantiles) / total[:, None])
