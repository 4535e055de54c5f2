"""The best beam that can be found for one case on one subcarrier."""

import numpy as np
from jaxtyping import Complex, Float

from airfed.beamforming.descent import FULL, REFINING, refine, search
from airfed.beamforming.paths import Beams, Paths

_MOST_DRAWS = 6
_GAINS_IN_ALL_DRAWS = 200_000
"""A large case gets fewer draws of starts."""
_MOST_FINISHES = 40
_SETTLED = 1e-9


def best_beam(
    paths: Paths, weights: Float[np.ndarray, " device"], bits: int | None = None, start: Beams | None = None
) -> Beams:
    """Every device with a weight above zero must be reachable."""
    counted = weights > 0
    paths = paths.of_devices(counted)
    weights = weights[None, counted]
    gains = paths.direct.size + paths.to_surface.size
    draws = range(np.clip(_GAINS_IN_ALL_DRAWS // gains, 1, _MOST_DRAWS))
    found = [search(paths, weights, FULL, bits=bits, start=start, draw=draw) for draw in draws]
    beam = min(found, key=lambda beam: paths.costs(beam, weights).max())
    if paths.elements and not bits:
        beam = refine(paths, weights, REFINING, beam)
    gains_over_weights = paths.through(beam.phases).direct[0, 0] / weights.T
    return beam._replace(combiners=_finished(gains_over_weights, beam.combiners[0, 0])[None, None])


def _finished(
    gains: Complex[np.ndarray, "device antenna"], combiner: Complex[np.ndarray, " antenna"]
) -> Complex[np.ndarray, " antenna"]:
    """Hold the phase of each z = f^H a, take the least f with every |z| ≥ 1, and repeat."""
    level = np.abs(gains @ combiner.conj()).min()
    if not level > 0:
        return combiner
    for _ in range(_MOST_FINISHES):
        arriving = gains @ combiner.conj()
        turned = gains * (arriving.conj() / np.abs(arriving))[:, None] / level
        better = _shortest(np.ascontiguousarray(turned).view(float)).view(complex)
        better_level = np.abs(gains @ better.conj()).min()
        if not better_level > level * (1 + _SETTLED):
            break
        combiner, level = better, better_level
    return combiner


def _shortest(rows: Float[np.ndarray, "limit unknown"]) -> Float[np.ndarray, " unknown"]:
    """Return the direction of the shortest x with rows x ≥ 1; Lawson and Hanson's least distance problem."""
    from scipy.optimize import nnls

    norms = np.linalg.norm(rows, axis=1)
    system = np.vstack([rows.T, np.ones(len(rows))]) / norms
    last = np.eye(1, len(system), len(system) - 1)[0]
    mixture, _ = nnls(system, last, maxiter=100 * len(rows))
    direction = system[:-1] @ mixture
    return direction / np.linalg.norm(direction)
