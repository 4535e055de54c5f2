"""Sharing a band among digital uplinks, for the shortest round or the least energy. All is in SI units.

A device with the power p and the gain g sends b log2(1 + pg/(n₀b)) bits a second on a band of b hertz.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from airfed.core.errors import InputError

PerDevice = Float[np.ndarray, " device"]

_ROUNDING = 1 + 1e-9
_NEWTON_STEPS = 3
"""From its first guess, the spectral efficiency has all its digits by then."""
_SPLITS = 32
_MAY_BE_ZERO = ("computing", "delays", "cycles", "min_clock", "min_power", "circuit_power")


@dataclass(frozen=True)
class UplinkPlan:
    """An allocation, with the time and the energy that follow from it.

    `shortest_round`, `least_energy` and `UplinkDemand.plan` return it, and their examples show it.
    """

    bandwidths: PerDevice
    """[device], each one's band in hertz. A device without one is left out of the round."""
    powers: PerDevice
    """[device], each one's transmit power in watts."""
    clocks: PerDevice | None
    """[device], each one's clock in hertz, or None where all keep their highest."""
    in_turns: bool
    """Whether the devices send one after another once all have computed. If not, each sends on its own band
    as soon as it has computed."""
    computing: PerDevice
    """[device], the seconds for which each computes."""
    sending: PerDevice
    """[device], the seconds for which each sends."""
    compute_energy: PerDevice
    """[device], the joules of each one's computing."""
    radio_energy: PerDevice
    """[device], the joules that each one's radio draws."""

    @property
    def served(self) -> Bool[np.ndarray, " device"]:
        """[device], True for each that has a band."""
        return self.bandwidths > 0

    @property
    def ends(self) -> PerDevice:
        """[device], the seconds until each one's packet is through, or zero for one that is left out."""
        if self.in_turns:
            return self.served * (self.computing[self.served].max(initial=0) + self.sending.cumsum())
        return self.served * (self.computing + self.sending)

    @property
    def seconds(self) -> float:
        """The length of the round."""
        return float(self.ends.max())

    @property
    def joules(self) -> float:
        """The energy of all devices."""
        return float(self.compute_energy.sum() + self.radio_energy.sum())


@dataclass(frozen=True)
class UplinkDemand:
    """What the devices have to compute and to send in one round. An allocation of your own gets it.

    Example:
        >>> from airfed import testing
        >>> def more_for_the_weak(demand):
        ...     shares = demand.gains**-0.1
        ...     return demand.plan(demand.bandwidth * shares / shares.sum())
        >>> testing.check_link({"kind": "ofdma", "max_power": "0 dBm", "allocation": more_for_the_weak})
    """

    gains: PerDevice
    """[device], each one's power gain. Under fading, it is the steady gain that gives the same rate."""
    powers: PerDevice
    """[device], each one's limit on its transmit power, in watts."""
    bits: PerDevice
    """[device], the size of each one's packet."""
    cycles: PerDevice
    """[device], the cycles that each must compute first."""
    clocks: PerDevice
    """[device], each one's highest clock, in hertz."""
    delays: PerDevice
    """[device], the seconds that each needs beside its cycles, as a straggler does."""
    bandwidth: float
    """The whole band, in hertz."""
    noise_density: float
    """n₀ in watts a hertz, with the noise figure."""
    energy_coefficient: float = 0.0
    """κ: a cycle at the clock f costs κf² joules."""
    circuit_power: float = 0.0
    """The watts that a radio draws beside its amplifier."""
    amplifier_efficiency: float = 1.0
    """The share of an amplifier's power that it radiates."""
    deadline: float = math.inf
    """The seconds within which a packet must be through."""

    @property
    def computing(self) -> PerDevice:
        """[device], the seconds for which each computes at its highest clock."""
        return self.cycles / self.clocks + self.delays

    def plan(
        self,
        bandwidths: ArrayLike,
        powers: ArrayLike | None = None,
        clocks: ArrayLike | None = None,
        *,
        in_turns: bool = False,
    ) -> UplinkPlan:
        """Return what follows from an allocation, or refuse one that passes a limit.

        Args:
            bandwidths: [device], each one's band in hertz. With zero, a device is left out.
            powers: [device], in watts. By default, each sends at its limit.
            clocks: [device], in hertz. By default, each computes at its highest.
            in_turns: Whether the devices send one after another, so that each may have the whole band.
        """
        bands = _within("bandwidths", bandwidths, np.full(len(self.gains), self.bandwidth))
        if not in_turns and bands.sum() > self.bandwidth * _ROUNDING:
            raise InputError(f"The bandwidths add up to {bands.sum():.9g} Hz, past {self.bandwidth:.9g} Hz.")
        used = self.powers if powers is None else _within("powers", powers, self.powers)
        chosen = None if clocks is None else _within("clocks", clocks, self.clocks)
        rates = self.clocks if chosen is None else chosen
        served = bands > 0
        if not (rates.all() and used[served].all()):
            raise InputError("Each device needs a clock above zero, and each that has a band a power too.")
        sending = served * _sending(self, np.where(served, bands, 1), np.where(served, used, 1))
        return UplinkPlan(
            bands,
            used,
            chosen,
            in_turns,
            computing=self.cycles / rates + self.delays,
            sending=sending,
            compute_energy=self.energy_coefficient * self.cycles * rates**2,
            radio_energy=(used / self.amplifier_efficiency + self.circuit_power) * sending,
        )


def _sending(demand: UplinkDemand, bands: PerDevice | float, powers: PerDevice) -> PerDevice:
    snr = powers * demand.gains / (demand.noise_density * bands)
    return demand.bits * math.log(2) / (bands * np.log1p(snr))


def _within(name: str, given: ArrayLike, limits: PerDevice) -> PerDevice:
    values = np.array(given, float)
    if values.shape not in ((), limits.shape):
        raise InputError(f"The {name} must be one number for each of the {len(limits)} devices.")
    values = np.full(limits.shape, values)
    for device in np.flatnonzero(~((values >= 0) & (values <= limits * _ROUNDING))):
        raise InputError(f"The {name} must lie from 0 to {limits[device]:.9g}, unlike {values[device]:.9g}.")
    return values


def shortest_round(
    gains: ArrayLike,
    powers: ArrayLike,
    bits: ArrayLike,
    computing: ArrayLike,
    bandwidth: float,
    noise_density: float,
) -> UplinkPlan:
    """Return the bands with which the last packet is through soonest. All packets then end together.

    Each device sends at its full power, as soon as it has computed. A number stands for all devices.

    Args:
        gains: [device], the power gains, as ratios.
        powers: [device], the transmit powers in watts.
        bits: [device], the sizes of the packets.
        computing: [device], the seconds until each is ready to send.
        bandwidth: The whole band, in hertz.
        noise_density: In watts a hertz.

    Raises:
        InputError: A value is not finite or not above zero, or the arrays differ in length.

    Example:
        >>> from airfed import allocation
        >>> gains, computing = [1e-10, 1e-11, 1e-12], [0.3, 0.2, 0.1]
        >>> plan = allocation.shortest_round(gains, 0.1, 1e6, computing, 1e6, 10**-20.4)
        >>> round(plan.seconds, 4), plan.bandwidths.round().tolist()
        (0.5396, [322899.0, 303785.0, 373316.0])
    """
    gains, powers, bits, delays = _per_device(gains=gains, powers=powers, bits=bits, computing=computing)
    band = _numbers(bandwidth=bandwidth, noise_density=noise_density)
    demand = UplinkDemand(gains, powers, bits, np.zeros(len(gains)), np.ones(len(gains)), delays, *band)
    return for_shortest_round(demand)


def least_energy(
    gains: ArrayLike,
    powers: ArrayLike,
    bits: ArrayLike,
    cycles: ArrayLike,
    clocks: ArrayLike,
    bandwidth: float,
    noise_density: float,
    time_price: float,
    *,
    energy_coefficient: float = 1e-28,
    min_clock: float = 0.0,
    min_power: float = 0.0,
) -> UplinkPlan:
    """Return the clocks and powers with the least energy + `time_price` × time; after arXiv 1910.13067.

    All devices compute, and then each takes a turn on the whole band. A number stands for all devices.

    Args:
        gains: [device], the power gains, as ratios.
        powers: [device], the highest transmit powers in watts.
        bits: [device], the sizes of the packets.
        cycles: [device], what each must compute.
        clocks: [device], the highest clocks in hertz.
        bandwidth: The whole band, in hertz.
        noise_density: In watts a hertz.
        time_price: λ, the joules that a second is worth.
        energy_coefficient: κ, with which a cycle at the clock f costs κf² joules.
        min_clock: The lowest clock, in hertz.
        min_power: The lowest transmit power, in watts.

    Raises:
        InputError: As for `shortest_round`, or a lowest value lies above a highest.

    Example:
        >>> from airfed import allocation
        >>> plans = [
        ...     allocation.least_energy([1e-10, 1e-12], 0.2, 1e6, 1e9, 2e9, 1e6, 10**-20.4, time_price)
        ...     for time_price in (0.01, 1)
        ... ]
        >>> [(round(plan.seconds, 2), round(plan.joules, 2)) for plan in plans]
        [(4.08, 0.02), (1.0, 0.42)]
    """
    arrays = _per_device(gains=gains, powers=powers, bits=bits, cycles=cycles, clocks=clocks)
    band = _numbers(bandwidth=bandwidth, noise_density=noise_density, energy_coefficient=energy_coefficient)
    demand = UplinkDemand(*arrays, np.zeros(len(arrays[0])), *band)  # type: ignore[call-arg, arg-type]
    return for_least_energy(
        demand, *_numbers(time_price=time_price, min_clock=min_clock, min_power=min_power)
    )


def _per_device(**given: Any) -> list[PerDevice]:
    arrays = [np.atleast_1d(_checked(name, value)) for name, value in given.items()]
    if any(array.ndim > 1 or not array.size for array in arrays) or len({*map(len, arrays), 1}) > 2:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in zip(given, arrays, strict=True))
        raise InputError(f"Each must be one number, or one for each device. The shapes are: {shapes}.")
    return [np.full(max(map(len, arrays)), array) for array in arrays]


def _numbers(**given: Any) -> list[float]:
    return [float(_checked(name, value)) for name, value in given.items()]


def _checked(name: str, value: Any) -> np.ndarray:
    array = np.asarray(value)
    may_be_zero = name in _MAY_BE_ZERO
    is_real = array.dtype.kind in "iuf" and np.isfinite(array).all()
    if not (is_real and (array >= 0 if may_be_zero else array > 0).all()):
        least = "of zero or more" if may_be_zero else "above zero"
        raise InputError(f"{name} must be finite numbers {least}, in SI units and not in dB.")
    return array.astype(float)


def for_shortest_round(demand: UplinkDemand) -> UplinkPlan:
    """Under a deadline, it serves as many devices as can meet it."""
    if math.isinf(demand.deadline):
        return demand.plan(_bands_that_end_together(demand))
    bands = np.zeros(len(demand.gains))
    admitted = _admitted(demand)
    if admitted.any():
        bands[admitted] = _bands_that_end_together(_among(demand, admitted))
    return demand.plan(bands)


def _among(demand: UplinkDemand, rows: Bool[np.ndarray, " device"]) -> UplinkDemand:
    arrays = {field.name: getattr(demand, field.name) for field in fields(demand)}
    return replace(demand, **{name: value[rows] for name, value in arrays.items() if np.ndim(value)})


def _admitted(demand: UplinkDemand) -> Bool[np.ndarray, " device"]:
    """Those that need the narrowest bands come first."""
    needed = _band_needed(demand, demand.deadline - demand.computing)
    order = needed.argsort(kind="stable")
    return np.isin(np.arange(len(order)), order[needed[order].cumsum() <= demand.bandwidth])


def _bands_that_end_together(demand: UplinkDemand) -> PerDevice:
    from scipy.optimize import brentq

    # Times count from when the last device is ready, so that a short uplink keeps its digits.
    lead = demand.computing.max() - demand.computing
    soonest = (_sending(demand, demand.bandwidth, demand.powers) - lead).max()
    latest = (_sending(demand, demand.bandwidth / len(lead), demand.powers) - lead).max()

    def bands(seconds: float) -> PerDevice:
        # At the limit of its power, a device's need can round to infinity.
        return np.minimum(_band_needed(demand, lead + seconds), 2 * demand.bandwidth)

    def excess(log_seconds: float) -> float:
        return math.log(bands(math.exp(log_seconds)).sum() / demand.bandwidth)

    low, high = math.log(soonest) - 1e-6, math.log(latest) + 1e-6
    found = bands(math.exp(brentq(excess, low, high, xtol=1e-14) + 2e-14))
    return found * (demand.bandwidth / found.sum())


def _band_needed(demand: UplinkDemand, seconds: PerDevice) -> PerDevice:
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

    highest = 100.0
    if lateness(0) <= 0:
        return plan(1)
    side_by_side = _side_by_side(demand, min_clock, min_power)
    if lateness(highest) >= 0:
        return side_by_side
    in_turns = plan(math.exp(brentq(lateness, 0, highest)))
    return side_by_side if side_by_side.served.all() and side_by_side.joules < in_turns.joules else in_turns


def _side_by_side(demand: UplinkDemand, min_clock: float, min_power: float) -> UplinkPlan:
    """Return a thrifty plan that ends at the deadline, though not the optimum.

    Each device gets the band that it needs and an equal share of the rest. It then splits its time between
    computing and sending in the cheapest of some ways.
    """
    bands, powers, clocks = np.zeros(len(demand.gains)), demand.powers.copy(), demand.clocks.copy()
    admitted = _admitted(demand)
    if not admitted.any():
        return demand.plan(bands)
    own = _among(demand, admitted)
    longest = own.deadline - own.computing
    needed = _band_needed(own, longest)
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
    # The circuits cost for as long as time does, and the amplifier's losses make power dearer.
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
