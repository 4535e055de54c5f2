"""Schedulers that go by what a max-min beam can do for the devices as the round begins."""

import sys
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from airfed.core import units
from airfed.core.component import Component
from airfed.radio.beamforming.paths import Beams, Paths
from airfed.radio.beamforming.selection import least_gap, most_within


class ChannelSnapshot(NamedTuple):
    """What the server knows of a flat channel."""

    paths: Paths
    bits: int | None
    noise: float
    """N0 over the power that a device has for one parameter."""


class Aim(NamedTuple):
    """A choice of devices, and how it was made. The link keeps to it, or the choice's promise would break."""

    chosen: Bool[np.ndarray, " device"]
    weights: Float[np.ndarray, " device"]
    beam: Beams | None
    metrics: dict[str, float]


class ByBeam(Component):
    kind: str

    def aim(self, snapshot: ChannelSnapshot, shares: Float[np.ndarray, " device"]) -> Aim:
        raise NotImplementedError


class LeastGap(ByBeam):
    """Those send with whom the data left out and the noise together cost least; arXiv 2011.10282."""

    kind: Literal["least-gap"] = "least-gap"

    def aim(self, snapshot: ChannelSnapshot, shares: np.ndarray) -> Aim:
        if np.isinf(snapshot.paths.least_costs(shares)).all():
            return Aim(np.zeros(len(shares), bool), shares, None, {})
        pick = least_gap(snapshot.paths, shares, snapshot.noise, snapshot.bits)
        return Aim(pick.chosen, shares, pick.beam, {"selection_gap": pick.objective})


class ErrorLimit(ByBeam):
    """As many send as can be heard with noise below a limit; arXiv 1812.11750."""

    kind: Literal["error-limit"] = "error-limit"
    limit: units.Decibels
    """The most noise that a chosen device may meet after the combiner, over its own signal, if it spreads its
    power evenly over a symbol.
    """

    def aim(self, snapshot: ChannelSnapshot, shares: np.ndarray) -> Aim:
        limit = self.limit / snapshot.noise if snapshot.noise else sys.float_info.max
        weights = np.ones(len(shares))
        pick = most_within(snapshot.paths, weights, limit, snapshot.bits)
        return Aim(pick.chosen, weights, pick.beam, {})
