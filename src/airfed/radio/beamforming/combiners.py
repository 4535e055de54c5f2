"""How the server adds up what its antennas receive."""

from typing import Literal, Protocol

import numpy as np
from jaxtyping import Complex, Float

from airfed.core.component import Component
from airfed.core.kinds import Kinds
from airfed.kernels.arrays import on_host
from airfed.plugins.building import WithMethod
from airfed.plugins.plugin import Plugin


class Combiner(Protocol):
    def combine(
        self, gains: Complex[np.ndarray, "... device antenna"], weights: Float[np.ndarray, " device"]
    ) -> Complex[np.ndarray, "... antenna"]:
        """Return f for the known gains of each subcarrier, with path loss. The server takes f^H y."""


class MaxMin(Component):
    """The least noise on the sum, which the device that needs the most power sets."""

    kind: Literal["max-min"] = "max-min"


class Matched(Component):
    """The most power from all devices together, however little one of them gets."""

    kind: Literal["matched"] = "matched"

    def combine(self, gains: Complex[np.ndarray, "... device antenna"], weights: np.ndarray) -> np.ndarray:
        _, modes = np.linalg.eigh(gains.swapaxes(-1, -2) @ gains.conj())
        return modes[..., -1]


class Blind(Component):
    """The devices know nothing of their channel, and the server follows the sum of all; arXiv 2010.10030."""

    kind: Literal["blind"] = "blind"

    def combine(self, gains: Complex[np.ndarray, "... device antenna"], weights: np.ndarray) -> np.ndarray:
        """Its weights are the inverse path gains. Its norm makes the estimate unbiased, and so must stay."""
        return np.einsum("...mn,m->...n", gains, weights) / gains.shape[-1]


class UserCombiner(Plugin):
    def combine(self, gains: Complex[np.ndarray, "... device antenna"], weights: np.ndarray) -> np.ndarray:
        """Ask for each case and subcarrier, and scale the answers to unit norm."""
        *batch, _, antennas = gains.shape
        combiners = np.ones((*batch, antennas), complex)
        for index in np.ndindex(*batch):
            # A device that no beam can lift to the threshold has zeros, by which a combiner may divide.
            heard = gains[index].any(1)
            if not heard.any():
                continue
            given = on_host(self.target.combine(gains[index][heard], weights[heard]))
            if given.shape != (antennas,) or given.dtype.kind not in "iufc":
                raise ValueError(
                    f"A combiner must return a number for each of the {antennas} antennas. It returned "
                    f"{given.dtype} of the shape {list(given.shape)}."
                )
            combiners[index] = given
        norms = np.linalg.norm(combiners, axis=-1, keepdims=True)
        if not (np.isfinite(norms).all() and norms.all()):
            raise ValueError("A combiner must return finite numbers that are not all zero.")
        return combiners / norms


COMBINERS = Kinds("combiner", MaxMin, Matched, Blind, plugin=WithMethod("combine", 2, UserCombiner))
