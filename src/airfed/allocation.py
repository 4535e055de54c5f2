"""Bands, powers and clocks for digital uplinks: the shortest round, and the least energy."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from airfed.core.errors import InputError
from airfed.radio.demand import PerDevice, UplinkDemand, UplinkPlan
from airfed.radio.least_energy import for_least_energy
from airfed.radio.shortest_round import for_shortest_round

__all__ = ["UplinkDemand", "UplinkPlan", "least_energy", "shortest_round"]

_MAY_BE_ZERO = ("computing", "cycles", "min_clock", "min_power")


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
        InputError: As for `shortest_round`, or a lowest value is above a highest.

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
