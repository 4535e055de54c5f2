"""A follower's chance to arrive at any allocation, read from a table in place of a quadrature.

An allocation reaches a link only through its level, the SINR per watt that the packet needs, and through
the noise in its band. So one small table serves the whole global search. It is good to about 1%, which is
enough to choose where the refinement starts.
"""

from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Float
from scipy.ndimage import map_coordinates

from airfed.swarm.channel import Values
from airfed.swarm.problem import Problem
from airfed.swarm.quadrature import ROUGH, FollowerLinks, Grid

_KNOTS = 36
"""Levels on each of the two links."""
GRIDS_AT_ONCE = 4 * _KNOTS + 8
"""What making a table holds in memory."""
_FIRST_KNOTS = (-60.0, -12.0, -4.0, 0.0, 4.0, 12.0, 60.0)
_BANDS = 5
_NARROWEST_BAND = 1 / 16
"""Of an even share."""
_NEVER = 1e-30


class ChanceTable:
    """The logarithm of one follower's chance to arrive [band, uplink level, downlink level].

    A knot is the logarithm of a level over the link's typical one, which takes out most of the band's effect.
    """

    def __init__(self, problem: Problem, who: int) -> None:
        channel = problem.channel
        links = FollowerLinks(channel, who, ROUGH)
        self._punctuality = problem.punctuality[who]
        self._noise_density = channel.noise_density
        self._path_gain = channel.path_gain[who]
        self._at_leader = channel.heard(channel.uplink, np.zeros(()), who).sum()
        at_follower = channel.heard(channel.downlink, np.zeros(()), who).sum()
        downlink_band = problem.swarm.downlink_bandwidth
        self._typical_downlink = self._path_gain / (at_follower + self._noise_density * downlink_band)

        def downlink(knot: float) -> Grid:
            return links.downlink(self._typical_downlink * np.exp(knot), downlink_band)

        def uplink(knot: float, band: float) -> Grid:
            return links.uplink(float(self.typical_uplink(band)) * np.exp(knot), band)

        even = problem.even_bandwidths[who]
        self._down_knots, downs = _where_it_falls(downlink, links)
        self._up_knots, even_ups = _where_it_falls(lambda knot: uplink(knot, even), links)
        self._downlink_chances = np.array([links.mean(grid) for grid in downs])
        uplink_chances = np.array([links.mean(grid) for grid in even_ups])
        self._sure_knot = _knot_at(problem.swarm.limits.energy_confidence, self._up_knots, uplink_chances)

        def uplinks(band: float) -> Iterator[Grid]:
            return iter(even_ups) if band == even else (uplink(knot, band) for knot in self._up_knots)

        weights = np.outer(links.leader_weights, links.own_weights)
        weighted_downs = np.array([(grid * weights).ravel() for grid in downs])
        bands = _tabled_bands(problem)
        chances = [[weighted_downs @ up.ravel() for up in uplinks(band)] for band in bands]
        self._log_bands = np.log(bands)
        self._log_chances = np.log(np.maximum(chances, _NEVER))

    def typical_uplink(self, bandwidth: Values) -> Values:
        """Return the SINR per watt without fading, and with both main lobes on the link."""
        return self._path_gain / (self._at_leader + self._noise_density * bandwidth)

    def sure_uplink(self, bandwidth: Values) -> Values:
        """Return about the SINR per watt that the uplink reaches with the energy limit's confidence."""
        return self.typical_uplink(bandwidth) * np.exp(self._sure_knot)

    def downlink_levels(self, chances: np.ndarray) -> np.ndarray:
        """Return the levels that the downlink reaches with these chances."""
        return self._typical_downlink * np.exp(_knot_at(chances, self._down_knots, self._downlink_chances))

    def chance(self, uplink_level: np.ndarray, bandwidth: Values, downlink_level: Values) -> np.ndarray:
        """Return the chance that both links reach their levels, in the shape of `uplink_level`."""
        places = np.empty((3, *uplink_level.shape))
        places[0] = _place(bandwidth, self._log_bands)
        places[1] = _place(uplink_level / self.typical_uplink(bandwidth), self._up_knots)
        places[2] = _place(downlink_level / self._typical_downlink, self._down_knots)
        return self._punctuality * np.exp(map_coordinates(self._log_chances, places, order=1, mode="nearest"))


def _tabled_bands(problem: Problem) -> Float[np.ndarray, " band"]:
    even = problem.even_bandwidths[0]
    if shared := problem.swarm.limits.total_uplink_bandwidth:
        return np.geomspace(_NARROWEST_BAND * even, shared, _BANDS)
    return np.array([even])


def _where_it_falls(link: Callable[[float], Grid], links: FollowerLinks) -> tuple[np.ndarray, list[Grid]]:
    """Return knots that lie close where a link's chance falls fast, and its grid at each.

    The fall may span 1% of the level or twelve decades, so the interval with the most of it is halved.
    """
    knots = list(_FIRST_KNOTS)
    grids = [link(knot) for knot in knots]
    heights = [_stretched(links.mean(grid)) for grid in grids]
    while len(knots) < _KNOTS:
        after = 1 + int(np.argmin(np.diff(heights)))
        knots.insert(after, (knots[after - 1] + knots[after]) / 2)
        grids.insert(after, link(knots[after]))
        heights.insert(after, _stretched(links.mean(grids[after])))
    return np.array(knots), grids


def _stretched(chance: float) -> float:
    """Return a chance on a scale that gives both tails some room."""
    odds = (chance + 1e-14) / (1 - chance + 1e-4)
    return float(np.arcsin(np.sqrt(chance)) + 0.03 * np.log(odds))


def _knot_at(chance: Values, knots: np.ndarray, chances: np.ndarray) -> np.ndarray:
    return np.interp(-np.asarray(chance), -chances, knots)


def _place(value: Values, log_knots: np.ndarray) -> np.ndarray:
    """Return the fractional index of a value among the knots."""
    return np.interp(np.log(value), log_knots, np.arange(len(log_knots)))
