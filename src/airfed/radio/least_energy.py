"""The clocks and powers that cost the least energy, at a price of time or within a deadline."""

import math

import numpy as np

from airfed.core.errors import InputError
from airfed.radio.demand import PerDevice, UplinkDemand, UplinkPlan, among
from airfed.radio.shortest_round import admissible, band_needed

_SPLITS = 32


def for_least_energy(demand: UplinkDemand, price: float, min_clock: float, min_power: float) -> UplinkPlan:
    """Under a deadline, it raises the price of time until the round fits, or gives up the turns."""
    from scipy.optimize import brentq

    if min_power > demand.powers.min() or (min_clock > demand.clocks[demand.cycles > 0]).any():
        raise InputError("min_clock and min_power must not lie above a device's highest clock and power.")

    def plan(factor: float) -> UplinkPlan:
        powers = _cheapest_powers(demand, factor * price).clip(min_power, demand.powers)
        clocks = _cheapest_clocks(demand, factor * price, min_clock)
        return demand.plan(demand.bandwidth, powers, clocks, in_turns=True)

    def lateness(log_factor: float) -> float:
        return plan(math.exp(log_factor)).seconds - demand.deadline

    cheapest = plan(1)
    if cheapest.seconds <= demand.deadline:
        return cheapest
    highest = 100.0
    side_by_side = _side_by_side(demand, min_clock, min_power)
    if lateness(highest) >= 0:
        return side_by_side
    in_turns = plan(math.exp(brentq(lateness, 0, highest)))
    return side_by_side if side_by_side.served.all() and side_by_side.joules < in_turns.joules else in_turns


def _side_by_side(demand: UplinkDemand, min_clock: float, min_power: float) -> UplinkPlan:
    """Return a low-energy plan that ends at the deadline, though not the optimum.

    Each device gets the band that it needs and an equal share of the rest. It then splits its time between
    computing and sending in the cheapest of some ways.
    """
    bands, powers, clocks = np.zeros(len(demand.gains)), demand.powers.copy(), demand.clocks.copy()
    admitted = admissible(demand)
    if not admitted.any():
        return demand.plan(bands)
    own = among(demand, admitted)
    longest = own.deadline - own.computing
    needed = band_needed(own, longest)
    band = needed + (own.bandwidth - needed.sum()) / len(needed)

    def plan(sending: PerDevice) -> UplinkPlan:
        power = own.noise_density * band / own.gains * np.expm1(own.bits * math.log(2) / (band * sending))
        computing = np.maximum(own.deadline - own.delays - sending, 1e-100)
        clock = np.where(own.cycles > 0, own.cycles / computing, own.clocks)
        return own.plan(band, power.clip(min_power, own.powers), clock.clip(min_clock, own.clocks))

    splits = np.geomspace(own.plan(band).sending, longest, _SPLITS)
    energies = [one.compute_energy + one.radio_energy for one in map(plan, splits)]
    best = plan(splits[np.argmin(energies, axis=0), np.arange(len(band))])
    bands[admitted], powers[admitted], clocks[admitted] = band, best.powers, best.clocks
    return demand.plan(bands, powers, clocks)


def _cheapest_powers(demand: UplinkDemand, price: float) -> PerDevice:
    """The best turn has x = 1 + W₀((λ/a - 1)/e) nats a hertz and second, with a the noise over the gain."""
    from scipy.special import lambertw

    noise = demand.noise_density * demand.bandwidth / demand.gains
    # The circuits cost for as long as time does, and the amplifier's losses raise the cost of power.
    ratio = demand.amplifier_efficiency * (price + demand.circuit_power) / noise
    exact = 1 + lambertw((np.maximum(ratio, 1e-10) - 1) / math.e).real
    # Near W's branch point, its series is the more exact.
    return noise * np.expm1(np.where(ratio > 1e-10, exact, np.sqrt(2 * ratio)))


def _cheapest_clocks(demand: UplinkDemand, price: float, min_clock: float) -> PerDevice:
    """Each device takes the slowest clock that is done by the common time T. The cost is convex in T."""
    from scipy.optimize import brentq

    works = demand.cycles > 0
    cycles, delays = demand.cycles[works], demand.delays[works]

    def slope(seconds: float) -> float:
        needed = cycles / (seconds - delays)
        return price - 2 * demand.energy_coefficient * np.sum(needed[needed > min_clock] ** 3)

    seconds = demand.computing.max()
    if slope(seconds) < 0:
        unbound = np.cbrt(2 * demand.energy_coefficient * np.sum(cycles**3) / price)
        seconds = brentq(slope, seconds, seconds + 2 * unbound, xtol=1e-15)
    clocks = demand.clocks.copy()
    clocks[works] = (cycles / (seconds - delays)).clip(min_clock, clocks[works])
    return clocks
