"""The design where nothing is shared and no battery binds: all send at full power, and only β is left."""

from collections.abc import Sequence

import numpy as np

from airfed.swarm.assessment import assess
from airfed.swarm.budgets import Budgets
from airfed.swarm.problem import Allocation
from airfed.swarm.quadrature import ROUGH, FollowerLinks
from airfed.swarm.refinement import refine
from airfed.swarm.search import FINE_SHARES, Start
from airfed.swarm.tables import ChanceTable

_COARSE_SHARES = sorted([0.02, *np.linspace(0.1, 0.9, 9), 0.98], key=lambda share: abs(share - 0.5))
"""From the middle outwards, so that a flat objective leaves the even split."""
_CLEAR_GAIN = 1.001


def from_coarse_scan(budgets: Budgets, tables: Sequence[ChanceTable]) -> Allocation:
    """Return the local optimum near the best of a few splits. Stored runs rely on its exact bits."""
    problem = budgets.problem
    values = np.zeros(len(_COARSE_SHARES))
    for who, band in enumerate(problem.even_bandwidths):
        links = FollowerLinks(problem.channel, who, ROUGH)
        for index, share in enumerate(_COARSE_SHARES):
            up = problem.uplink_in_time(links, share, budgets.max_power, band)
            down = problem.downlink_in_time(links, share, budgets.max_power)
            values[index] += problem.sample_shares[who] * links.mean(up * down)
    return _refined(_COARSE_SHARES[values.round(9).argmax()], budgets, tables)


def from_fine_scan(known: Allocation, budgets: Budgets, tables: Sequence[ChanceTable]) -> Allocation | None:
    """Return an allocation that is clearly better than `known`, if any split has one.

    With little fading, the objective has a peak at each follower's downlink edge, and may be zero elsewhere.
    """
    problem = budgets.problem
    shares = np.append(known.uplink_share, FINE_SHARES)
    band = problem.even_bandwidths[0]
    uplink = problem.uplink_level(shares, budgets.max_power, band)
    downlink = problem.downlink_level(shares, budgets.max_power)
    values = problem.sample_shares @ [table.chance(uplink, band, downlink) for table in tables]
    if values.max() <= _CLEAR_GAIN * values[0]:
        return None
    rival = _refined(shares[values.argmax()], budgets, tables)
    wins = assess(problem, rival).objective > _CLEAR_GAIN * assess(problem, known).objective
    return rival if wins else None


def _refined(share: float, budgets: Budgets, tables: Sequence[ChanceTable]) -> Allocation:
    problem = budgets.problem
    allocation = Allocation(
        powers=(float(budgets.max_power),) * problem.count,
        leader_power=float(budgets.max_power),
        uplink_share=float(share),
        speed=budgets.speed,
        bandwidths=problem.even_bandwidths,
    )
    return refine(Start(allocation, served=np.ones(problem.count, bool)), budgets, tables).allocation
