"""The gains that a server's antennas and a surface's elements see, and what a beam makes of them.

A *case* is one problem of a batch, such as one moment of a round. An axis of one case serves all cases.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Complex, Float


class Beams(NamedTuple):
    combiners: Complex[np.ndarray, "case subcarrier antenna"]
    """f."""
    phases: Complex[np.ndarray, "case element"]
    """θ, each of magnitude one."""

    def cases(self, index: np.ndarray | list[int]) -> "Beams":
        return Beams(self.combiners[index], self.phases[index])

    def factors(self, from_surface: np.ndarray) -> Complex[np.ndarray, "case subcarrier path"]:
        """Return what each direct gain, and then each gain to the surface, is multiplied by in f^H h."""
        conjugates = self.combiners.conj()
        return np.concatenate([conjugates, conjugates @ from_surface * self.phases[:, None]], axis=2)


@dataclass(frozen=True)
class Paths:
    """h = d + G diag(θ) r. Without a surface there are no elements."""

    direct: Complex[np.ndarray, "#case subcarrier device antenna"]
    """d."""
    to_surface: Complex[np.ndarray, "#case subcarrier device element"]
    """r."""
    from_surface: Complex[np.ndarray, "#case antenna element"]
    """G."""

    @classmethod
    def without_surface(cls, direct: np.ndarray) -> Self:
        return cls(direct, direct[..., :0], np.empty((1, direct.shape[3], 0), direct.dtype))

    @property
    def elements(self) -> int:
        return self.from_surface.shape[2]

    def through(self, phases: Complex[np.ndarray, "case element"]) -> "Paths":
        """Return h as the direct gains of a server without a surface."""
        if not self.elements:
            return self
        reflection = (self.from_surface * phases[:, None]).swapaxes(1, 2)
        return Paths.without_surface(self.direct + self.to_surface @ reflection[:, None])

    def arriving(self, beams: Beams) -> Complex[np.ndarray, "case subcarrier device"]:
        """Return z = f^H h."""
        total = np.einsum("...mn,...n->...m", self.direct, beams.combiners.conj())
        if not self.elements:
            return total
        reflected = beams.factors(self.from_surface)[..., self.direct.shape[3] :]
        return total + np.einsum("...ml,...l->...m", self.to_surface, reflected)

    def costs(
        self, beams: Beams, weights: Float[np.ndarray, "#case device"]
    ) -> Float[np.ndarray, "case device"]:
        """Return each device's mean of w²/|z|², for combiners of unit norm. A zero weight costs nothing."""
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            costs = np.mean((weights[:, None] / np.abs(self.arriving(beams))) ** 2, axis=1)
        return np.where(weights > 0, costs, 0)

    def least_costs(self, weights: Float[np.ndarray, " device"]) -> Float[np.ndarray, " device"]:
        """Return what each device of the first case costs at least, even alone. A dead one costs infinity."""
        reflected = np.abs(self.to_surface[0, 0]) @ np.linalg.norm(self.from_surface[0], axis=0)
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            costs = (weights / (np.linalg.norm(self.direct[0, 0], axis=1) + reflected)) ** 2
        return np.where(weights > 0, costs, 0)

    def mean_gains(self) -> Float[np.ndarray, " device"]:
        """Return the first case's mean |h|² over the antennas, the subcarriers and all possible phases."""
        direct = np.mean(np.abs(self.direct[0]) ** 2, axis=(0, 2))
        return direct + np.mean(np.abs(self.to_surface[0]) ** 2, 0) @ np.mean(
            np.abs(self.from_surface[0]) ** 2, 0
        )

    def levelled(self) -> "Paths":
        """Return the same h with all scale of the cascade in r, so that G's columns have norm one or zero."""
        norms = np.linalg.norm(self.from_surface, axis=1, keepdims=True)
        from_surface = self.from_surface / np.where(norms > 0, norms, 1)
        return Paths(self.direct, self.to_surface * norms[:, None], from_surface)

    def of_devices(self, devices: np.ndarray) -> "Paths":
        return replace(self, direct=self.direct[:, :, devices], to_surface=self.to_surface[:, :, devices])
