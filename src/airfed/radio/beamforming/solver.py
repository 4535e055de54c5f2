"""The best beam that can be found for one case on one subcarrier."""

import math

import numpy as np
from jaxtyping import Complex, Float

from airfed.radio.beamforming.descent import FULL, REFINING, refine, search
from airfed.radio.beamforming.paths import Beams, Paths

_MOST_DRAWS = 6
_GAINS_IN_ALL_DRAWS = 200_000
"""A large case gets fewer draws of starts."""
_STEPS_AN_ANTENNA = 8
_MOST_GAINS_TO_FINISH = 30_000
"""Beyond, the exact finish takes far longer than the descent."""
_MOST_FINISHES = 40
_SETTLED = 1e-5


def best_beam(
    paths: Paths, weights: Float[np.ndarray, " device"], bits: int | None = None, start: Beams | None = None
) -> Beams:
    """Every device with a weight above zero must be reachable."""
    counted = weights > 0
    paths = paths.of_devices(counted)
    weights = weights[None, counted]
    gains = paths.direct.size + paths.to_surface.size
    draws = min(_MOST_DRAWS, max(1, _GAINS_IN_ALL_DRAWS // gains))
    schedule = FULL
    if not paths.elements:
        # The finish is exact, so the descent need only find the right valley.
        schedule = FULL._replace(length=min(FULL.length, _STEPS_AN_ANTENNA * paths.direct.shape[3]))
    found = search(paths, weights.repeat(draws, 0), schedule, bits=bits, start=start, draws=draws)
    beam = found.cases([int(paths.costs(found, weights).max(1).argmin())])
    is_large = paths.direct.size > _MOST_GAINS_TO_FINISH
    needs_refining = not bits if paths.elements else is_large
    if needs_refining:
        beam = refine(paths, weights, REFINING, beam)
    if is_large:
        return beam
    gains_over_weights = np.ascontiguousarray(paths.through(beam.phases).direct[0, 0] / weights.T)
    return beam._replace(combiners=_finished(gains_over_weights, beam.combiners[0, 0])[None, None])


def _finished(
    gains: Complex[np.ndarray, "device antenna"], combiner: Complex[np.ndarray, " antenna"]
) -> Complex[np.ndarray, " antenna"]:
    """Hold the phase of each z = f^H a, take the least f with every |z| ≥ 1, and repeat.

    That is Lawson and Hanson's least distance problem. Its f is a mixture of the turned a, whose shares
    solve a non-negative least-squares problem.
    """
    from scipy.optimize import nnls

    arriving = gains @ combiner.conj()
    level = abs(arriving).min()
    if not level > 0:
        return combiner
    norms = np.linalg.norm(gains, axis=1)
    directions = gains / norms[:, None]
    system = np.empty((2 * len(combiner) + 1, len(gains)))
    system[-1] = level / norms
    target = np.zeros(len(system))
    target[-1] = 1
    for _ in range(_MOST_FINISHES):
        turned = directions * (abs(arriving) / arriving)[:, None]
        system[:-1] = turned.view(float).T
        shares, _ = nnls(system, target, maxiter=100 * len(gains))
        better = shares @ turned
        better /= math.sqrt(np.vdot(better, better).real)
        arriving = gains @ better.conj()
        gain = abs(arriving).min() / level
        if gain > 1:
            combiner, level = better, level * gain
        if not gain > 1 + _SETTLED:
            break
    return combiner
