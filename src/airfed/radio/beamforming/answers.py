"""The public functions. Each takes one draw of a flat channel."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Bool, Complex
from numpy.typing import ArrayLike

from airfed.core.errors import InputError
from airfed.radio.beamforming import bounds, selection
from airfed.radio.beamforming.instances import Instance, check_bits, check_level
from airfed.radio.beamforming.paths import Beams
from airfed.radio.beamforming.solver import best_beam

_LARGEST_NOISE = 1e100


@dataclass(frozen=True, eq=False)
class Beam:
    """How the server listens, and to whom. `solve`, `select` and `admit` return it.

    Example:
        Two devices each reach one of two antennas, so the best combiner weighs both alike:

        >>> import numpy as np
        >>> from airfed import beamforming
        >>> beam = beamforming.solve(np.eye(2), weights=[1, 1])
        >>> [round(abs(value) ** 2, 2) for value in beam.combiner.tolist()]
        [0.5, 0.5]
        >>> round(beam.objective / beam.bound, 2)
        1.0
    """

    combiner: Complex[np.ndarray, " antenna"]
    """The antennas' weights f, of unit norm. Of what they receive, the server takes `combiner.conj() @ y`."""
    phases: Complex[np.ndarray, " element"]
    """The surface's factors θ, each of magnitude one. It is empty without a surface."""
    chosen: Bool[np.ndarray, " device"]
    """Whether each device sends."""
    objective: float
    """What was made least: D from `select`, and else J over the chosen devices."""
    _find_bound: Callable[[], float] = field(repr=False)

    @functools.cached_property
    def bound(self) -> float:
        """No beam has a lower objective. It is computed when first asked for, which takes longer."""
        return self._find_bound()


def solve(
    direct: ArrayLike,
    weights: ArrayLike,
    to_surface: ArrayLike | None = None,
    from_surface: ArrayLike | None = None,
    *,
    bits: int | None = None,
) -> Beam:
    """Return the combiner and the phases that leave the least noise on the weighted sum of all devices.

    The combiner f weighs the server's antennas, and θ holds the phases of a surface. A device then has the
    gains `h = direct + from_surface @ (θ * to_surface)`. The device that is hardest to hear sets the noise,
    which grows with J = max w²/|f^H h|².

    Args:
        direct: Each device's complex gains to the server, with path loss, as `[device, antenna]`.
        weights: Each device's weight w in the sum. Zero leaves a device out.
        to_surface: The gains from the devices to a reflecting surface, as `[device, element]`.
        from_surface: The gains from that surface to the server, as `[antenna, element]`.
        bits: Hold the surface's phases to multiples of 2π/2^bits. If left out, they are free.

    Returns:
        The best beam that was found, with J as its objective.

    Raises:
        InputError: The shapes do not fit, or all gains of a device with a weight are zero.

    Example:
        >>> import numpy as np
        >>> from airfed import beamforming
        >>> round(beamforming.solve(np.eye(2), np.ones(2)).objective, 3)
        2.0
    """
    check_bits(bits)
    instance = Instance.of(direct, weights, to_surface, from_surface, shares=False)
    if instance.dead:
        raise InputError(
            f"No beam reaches device {instance.dead[0]} (counted from 0), since all its gains are zero. "
            "Give it the weight 0, or let `select` choose."
        )
    beam = best_beam(instance.paths, instance.weights, bits)
    return _with_cost(instance, beam, instance.weights > 0)


def select(
    direct: ArrayLike,
    weights: ArrayLike,
    noise: float,
    to_surface: ArrayLike | None = None,
    from_surface: ArrayLike | None = None,
    *,
    bits: int | None = None,
) -> Beam:
    """Return the devices and the beam that best trade missing data against noise; arXiv 2011.10282.

    They have the least D = 4(1 - W)² + noise × J/W². W is the share of the data that the chosen devices hold,
    and J is that of `solve`, taken over them.

    Args:
        direct: Each device's complex gains to the server, with path loss, as `[device, antenna]`.
        weights: Each device's share of the data. They are divided by their sum.
        noise: The noise power on one antenna over the power that a device may spend on one value, as a ratio
            and not in dB.
        to_surface: The gains from the devices to a reflecting surface, as `[device, element]`.
        from_surface: The gains from that surface to the server, as `[antenna, element]`.
        bits: Hold the surface's phases to multiples of 2π/2^bits. If left out, they are free.

    Returns:
        The best beam that was found, with D as its objective.

    Example:
        The third device is so weak that its data are not worth the noise:

        >>> from airfed import beamforming
        >>> beamforming.select([[1], [1], [1e-4]], [0.45, 0.45, 0.1], noise=1e-3).chosen.tolist()
        [True, True, False]
    """
    check_bits(bits)
    check_level("noise", noise)
    instance = Instance.of(direct, weights, to_surface, from_surface, shares=True)
    if len(instance.dead) == np.count_nonzero(instance.weights):
        raise InputError("No device can be chosen, since all gains of those with a weight are zero.")
    if noise * instance.unit > _LARGEST_NOISE:
        raise InputError(f"noise = {noise:g} over these gains gives a D that no float can hold.")
    problem = instance.paths, instance.weights, noise * instance.unit
    pick = selection.least_gap(*problem, bits)
    find_bound = functools.partial(bounds.least_gap_of_any_set, *problem, pick.objective)
    return Beam(pick.beam.combiners[0, 0], pick.beam.phases[0], pick.chosen, pick.objective, find_bound)


def admit(
    direct: ArrayLike,
    weights: ArrayLike,
    limit: float,
    to_surface: ArrayLike | None = None,
    from_surface: ArrayLike | None = None,
    *,
    bits: int | None = None,
) -> Beam:
    """Return as many devices as can be found whose noise stays within a limit; arXiv 1812.11750.

    Args:
        direct: Each device's complex gains to the server, with path loss, as `[device, antenna]`.
        weights: Each device's weight w in the sum. Zero leaves a device out.
        limit: The largest J of `solve` that is allowed, as a ratio and not in dB. With weights of one, it is
            that paper's limit on the error.
        to_surface: The gains from the devices to a reflecting surface, as `[device, element]`.
        from_surface: The gains from that surface to the server, as `[antenna, element]`.
        bits: Hold the surface's phases to multiples of 2π/2^bits. If left out, they are free.

    Returns:
        The beam for the chosen devices, with their J as its objective. Its bound is for that set. If no
            device meets the limit, none is chosen and the objective is zero.

    Example:
        With one antenna, J is 1, 4 and 100 for the first one, two and three devices:

        >>> from airfed import beamforming
        >>> beamforming.admit([[1], [0.5], [0.1]], [1, 1, 1], limit=5).chosen.tolist()
        [True, True, False]
    """
    check_bits(bits)
    check_level("limit", limit)
    instance = Instance.of(direct, weights, to_surface, from_surface, shares=False)
    # A device that meets the limit exactly must not miss it by rounding.
    pick = selection.most_within(instance.paths, instance.weights, limit / instance.unit * (1 + 1e-12), bits)
    return _with_cost(instance, pick.beam, pick.chosen)


def _with_cost(instance: Instance, beam: Beams, chosen: np.ndarray) -> Beam:
    cost = instance.unit * float(instance.paths.costs(beam, instance.weights[None] * chosen).max())
    find_bound = functools.partial(_least_cost, instance, chosen.copy())
    return Beam(beam.combiners[0, 0], beam.phases[0], chosen, cost, find_bound)


def _least_cost(instance: Instance, chosen: np.ndarray) -> float:
    return instance.unit * bounds.least_cost(instance.paths, instance.weights * chosen)
