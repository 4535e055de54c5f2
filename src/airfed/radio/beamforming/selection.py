"""Which devices should send, given that the one that needs the most power sets the noise for all."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from airfed.radio.beamforming.descent import FULL, search
from airfed.radio.beamforming.paths import Beams, Paths
from airfed.radio.beamforming.solver import best_beam

_MOST_SETS = 40
_GAINS_IN_ALL_SETS = 2_000_000
"""A large case tries fewer sets at once."""
_MOST_MOVES = 20
_DROPS_TRIED = 8
_FEW_DEVICES = 40
"""Of more, a tenth is dropped at a time."""


class Pick(NamedTuple):
    chosen: Bool[np.ndarray, " device"]
    beam: Beams
    objective: float


def gap(share: np.ndarray | float, cost: np.ndarray | float, noise: float) -> np.ndarray:
    """Return D = 4(1 - W)² + σ J/W² of arXiv 2011.10282, for the share W of the data that is sent."""
    return np.asarray(4 * (1 - share) ** 2 + noise * cost / share**2)


def least_gap(paths: Paths, weights: Float[np.ndarray, " device"], noise: float, bits: int | None) -> Pick:
    """Try nested sets, and then change one device at a time. Some device must be reachable."""
    needs = paths.least_costs(weights)
    usable = np.isfinite(needs) & (weights > 0)
    most_sets = _most_sets(paths)

    def best_under(beams: Beams) -> Pick:
        """For a fixed beam, the best set holds the devices that cost least."""
        costs = np.where(usable, paths.costs(beams, weights[None]), np.inf)
        order = costs.argsort(1, kind="stable")[:, : usable.sum()]
        with np.errstate(invalid="ignore"):
            gaps = gap(weights[order].cumsum(1), np.take_along_axis(costs, order, 1), noise)
        case, last = np.unravel_index(np.nanargmin(gaps), gaps.shape)
        chosen = np.isin(np.arange(len(weights)), order[case, : last + 1])
        return Pick(chosen, beams.cases([int(case)]), float(gaps[case, last]))

    ranks = np.where(usable, needs, np.inf).argsort(kind="stable").argsort()
    sizes = np.unique(np.linspace(usable.sum(), 1, most_sets).round())
    best = best_under(search(paths, weights * (ranks < sizes[:, None]), FULL, bits=bits))
    for _ in range(_MOST_MOVES):
        sets = _neighbours(best, paths.costs(best.beam, weights[None])[0], usable, most_sets)
        found = best_under(search(paths, weights * sets, FULL, bits=bits, start=best.beam))
        if not found.objective < best.objective * (1 - 1e-3):
            break
        best = found
    return best_under(best_beam(paths, weights * best.chosen, bits, best.beam))


def _neighbours(
    pick: Pick, costs: np.ndarray, usable: np.ndarray, most: int
) -> Bool[np.ndarray, "set device"]:
    """Return the set itself, and those that differ in one device whose cost lies near the set's largest."""
    with np.errstate(divide="ignore"):
        distances = np.abs(np.log(costs / costs[pick.chosen].max()))
    flipped = np.where(usable, distances, np.inf).argsort(kind="stable")[: min(most, usable.sum())]
    sets = np.vstack([pick.chosen, pick.chosen ^ (flipped[:, None] == np.arange(len(costs)))])
    return sets[sets.any(1)]


def most_within(paths: Paths, weights: Float[np.ndarray, " device"], limit: float, bits: int | None) -> Pick:
    """Drop the device that helps most, again and again, until the others cost no more than `limit`."""
    left = (paths.least_costs(weights) <= limit) & (weights > 0)
    beam = search(paths, weights[None] * left, FULL, bits=bits)
    best = _within(paths, weights, limit, beam)
    while left.sum() > best.chosen.sum():
        if left.sum() <= _FEW_DEVICES:
            beam = best_beam(paths, weights * left, bits, beam)
        best = max(best, _within(paths, weights, limit, beam), key=lambda pick: pick.chosen.sum())
        sets = _with_fewer(left, paths.costs(beam, weights[None])[0])
        beams = search(paths, weights * sets, FULL, bits=bits, start=beam)
        case = int(paths.costs(beams, weights * sets).max(1).argmin())
        left, beam = sets[case], beams.cases([case])
    for _ in range(_MOST_MOVES):
        larger = _with_one_more(paths, weights, limit, bits, best)
        if not larger:
            break
        best = larger
    if not best.chosen.any():
        return best
    polished = _within(paths, weights, limit, best_beam(paths, weights * best.chosen, bits, best.beam))
    return max(polished, best, key=lambda pick: pick.chosen.sum())


def _with_one_more(
    paths: Paths, weights: np.ndarray, limit: float, bits: int | None, pick: Pick
) -> Pick | None:
    """An early drop may have been needless, once later ones are made."""
    outside = np.flatnonzero(~pick.chosen & (weights > 0) & (paths.least_costs(weights) <= limit))
    if not len(outside):
        return None
    nearest = outside[paths.costs(pick.beam, weights[None])[0, outside].argsort(kind="stable")]
    sets = pick.chosen | (nearest[: _most_sets(paths), None] == np.arange(len(weights)))
    beams = search(paths, weights * sets, FULL, bits=bits, start=pick.beam)
    case = int(paths.costs(beams, weights * sets).max(1).argmin())
    larger = _within(paths, weights, limit, best_beam(paths, weights * sets[case], bits, beams.cases([case])))
    return larger if larger.chosen.sum() > pick.chosen.sum() else None


def _within(paths: Paths, weights: np.ndarray, limit: float, beam: Beams) -> Pick:
    costs = paths.costs(beam, weights[None])[0]
    chosen = (costs <= limit) & (weights > 0)
    return Pick(chosen, beam, float(costs[chosen].max(initial=0)))


def _with_fewer(left: np.ndarray, costs: np.ndarray) -> Bool[np.ndarray, "set device"]:
    costliest = np.where(left, -costs, np.inf).argsort(kind="stable")[: left.sum()]
    devices = np.arange(len(left))
    if len(costliest) > _FEW_DEVICES:
        return left[None] & ~np.isin(devices, costliest[: len(costliest) // 10])
    return left & (devices != costliest[:_DROPS_TRIED, None])


def _most_sets(paths: Paths) -> int:
    return int(np.clip(_GAINS_IN_ALL_SETS // (paths.direct.size + paths.to_surface.size), 6, _MOST_SETS))
