"""The bands with which the last packet is through soonest, and the devices that can meet a deadline."""

import math

import numpy as np
from jaxtyping import Bool

from airfed.radio.demand import PerDevice, UplinkDemand, UplinkPlan, among, sending_time

_NEWTON_STEPS = 3
"""From its first guess, the spectral efficiency has all its digits by then."""


def for_shortest_round(demand: UplinkDemand) -> UplinkPlan:
    """Under a deadline, it serves as many devices as can meet it."""
    if math.isinf(demand.deadline):
        return demand.plan(_bands_that_end_together(demand))
    bands = np.zeros(len(demand.gains))
    admitted = admissible(demand)
    if admitted.any():
        bands[admitted] = _bands_that_end_together(among(demand, admitted))
    return demand.plan(bands)


def admissible(demand: UplinkDemand) -> Bool[np.ndarray, " device"]:
    """Those that need the narrowest bands come first."""
    needed = band_needed(demand, demand.deadline - demand.computing)
    order = needed.argsort(kind="stable")
    return np.isin(np.arange(len(order)), order[needed[order].cumsum() <= demand.bandwidth])


def _bands_that_end_together(demand: UplinkDemand) -> PerDevice:
    from scipy.optimize import brentq

    # Times count from when the last device is ready, so that a short uplink keeps its digits.
    lead = demand.computing.max() - demand.computing
    soonest = (sending_time(demand, demand.bandwidth, demand.powers) - lead).max()
    latest = (sending_time(demand, demand.bandwidth / len(lead), demand.powers) - lead).max()

    def bands(seconds: float) -> PerDevice:
        # At the limit of its power, a device's need can round to infinity.
        return np.minimum(band_needed(demand, lead + seconds), 2 * demand.bandwidth)

    def excess(log_seconds: float) -> float:
        return math.log(bands(math.exp(log_seconds)).sum() / demand.bandwidth)

    low, high = math.log(soonest) - 1e-6, math.log(latest) + 1e-6
    found = bands(math.exp(brentq(excess, low, high, xtol=1e-14) + 2e-14))
    return found * (demand.bandwidth / found.sum())


def band_needed(demand: UplinkDemand, seconds: PerDevice) -> PerDevice:
    """Return the bands that carry the packets in so many seconds, or infinity where none does.

    With Γ = n₀ S ln2/(tPg), the spectral efficiency x in nats solves Γ(eˣ - 1) = x, so x = -W₋₁(-Γe^-Γ) - Γ.
    Newton's method finds it faster than SciPy's W, which also loses its digits as Γ nears one.
    """
    nats = demand.bits * math.log(2)
    seconds = np.maximum(seconds, 1e-100)
    spare = np.log(seconds * demand.powers * demand.gains / (demand.noise_density * nats))
    is_possible = spare > 1e-15
    spare = np.where(is_possible, spare, 1)
    efficiency = spare + np.log1p(spare)
    for _ in range(_NEWTON_STEPS):
        rise = -np.expm1(-efficiency)
        slope = np.maximum(1 / rise - 1 / efficiency, 0.5)
        efficiency -= (efficiency + np.log(rise / efficiency) - spare) / slope
    return np.where(is_possible, nats / (seconds * efficiency), np.inf)
