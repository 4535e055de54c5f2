"""What a link reaches with a given confidence, as the chance constraints (14) and (15) ask."""

import functools
import math
from collections.abc import Callable

import numpy as np

from airfed.swarm.problem import Problem
from airfed.swarm.quadrature import EXACT, FollowerLinks

_LOG_LEVEL_REACH = 300
_LOG_LEVEL_STRIDE = 2


@functools.lru_cache(maxsize=1_000)
def sure_uplink(problem: Problem, who: int, bandwidth: float) -> float:
    """Return the SINR per watt that an uplink reaches with the confidence of the energy limit."""
    links = FollowerLinks(problem.channel, who, EXACT)
    return _level_met(
        lambda level: links.mean(links.uplink(level, bandwidth)),
        problem.swarm.limits.energy_confidence,
        _typical_level(problem, who, bandwidth),
    )


@functools.lru_cache(maxsize=16)
def control_floor(problem: Problem) -> float:
    """Return the minimum power of the leader that meets (15) for every follower."""
    floor = 0.0
    # The farthest follower usually sets the floor, and then one evaluation clears each of the others.
    for who in np.argsort(problem.channel.path_gain).tolist():
        links = FollowerLinks(problem.channel, who, EXACT)
        if problem.control_success(links, floor, who) < problem.swarm.limits.control_confidence:
            floor = _control_power(problem, links, who)
    return floor


def _control_power(problem: Problem, links: FollowerLinks, who: int) -> float:
    band = problem.swarm.downlink_bandwidth
    sure_level = _level_met(
        lambda level: links.mean(links.downlink(level, band)),
        problem.swarm.limits.control_confidence,
        _typical_level(problem, who, band),
    )
    needed_sinr = float(problem.level(problem.delay_limits[who], 1.0, band))
    return needed_sinr / sure_level


def _typical_level(problem: Problem, who: int, bandwidth: float) -> float:
    channel = problem.channel
    interference = max(channel.uplink.strength[who].sum(), channel.downlink.strength[who].sum())
    return float(channel.path_gain[who] / (interference + channel.noise_density * bandwidth))


def _level_met(chance: Callable[[float], float], confidence: float, guess: float) -> float:
    """Return the highest level that a link reaches with the given confidence, erring low."""
    from scipy.optimize import brentq

    def surplus(log_level: float) -> float:
        return chance(math.exp(log_level)) - confidence

    low = high = math.log(guess)
    while surplus(low) < 0 and low > -_LOG_LEVEL_REACH:
        low, high = low - _LOG_LEVEL_STRIDE, low
    while surplus(high) >= 0 and high < _LOG_LEVEL_REACH:
        low, high = high, high + _LOG_LEVEL_STRIDE
    bracketed = -_LOG_LEVEL_REACH < low < high < _LOG_LEVEL_REACH
    if not bracketed:
        return math.exp(low)
    return math.exp(brentq(surplus, low, high, xtol=1e-7) - 1e-6)
