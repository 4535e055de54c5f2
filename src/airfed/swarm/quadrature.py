"""Success probabilities without sampling: fading in closed form, and both deviations by quadrature."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from airfed.swarm.channel import SwarmChannel, wrap

_REACH = 6.0
"""Standard deviations that are integrated. Two parts in a billion lie beyond."""


@dataclass(frozen=True)
class Fineness:
    panel: float
    """The widest panel [rad]. For a small jitter it is ten times this many standard deviations."""
    order: int
    """Nodes in the widest panel."""


ROUGH = Fineness(0.4, 4)
SEARCH = Fineness(0.2, 5)
EXACT = Fineness(0.1, 8)

Grid = Float[np.ndarray, "leader own"]
"""A value for each deviation of the leader, and each of one follower."""


@dataclass(frozen=True, eq=False)
class Nodes:
    """A UAV's deviations from its heading [rad], and the probability that each stands for."""

    turns: Float[np.ndarray, " node"]
    weights: Float[np.ndarray, " node"]


_legendre = functools.cache(np.polynomial.legendre.leggauss)


def turn_nodes(deviation: float, jumps: np.ndarray, fineness: Fineness) -> Nodes:
    """Return the nodes of a wrapped Gaussian angle, in panels that end where the integrand jumps."""
    if deviation == 0:
        return Nodes(np.zeros(1), np.ones(1))
    nodes = []
    weights = []
    for start, width, panels, order in zip(*_intervals(deviation, jumps, fineness), strict=True):
        unit_nodes, unit_weights = _legendre(int(order))
        in_panels = np.arange(panels)[:, None] + (unit_nodes + 1) / 2
        nodes.append(start + in_panels.ravel() * width / panels)
        weights.append(np.tile(unit_weights * width / panels, panels))
    turns = np.concatenate(nodes)
    laps = 2 * np.pi * np.arange(-int(deviation) - 1, int(deviation) + 2)[:, None]
    density = np.exp(-0.5 * ((turns + laps) / deviation) ** 2).sum(axis=0)
    mass = np.concatenate(weights) * density
    return Nodes(turns, mass / mass.sum())


class _Intervals(NamedTuple):
    """The intervals between jumps. Each is cut into equal panels, with `order` nodes in each."""

    start: np.ndarray
    width: np.ndarray
    panels: np.ndarray
    order: np.ndarray


def _intervals(deviation: float, jumps: np.ndarray, fineness: Fineness) -> _Intervals:
    reach = min(_REACH * deviation, np.pi)
    widest = fineness.panel * min(1, 10 * deviation)
    jumps = wrap(jumps.ravel())
    ends = np.unique(np.concatenate([[-reach, reach], jumps[np.abs(jumps) < reach]]))
    width = np.diff(ends)
    panels = np.ceil(width / widest).astype(int)
    order = np.ceil(fineness.order * np.sqrt(width / panels / widest)).astype(int)
    return _Intervals(ends[:-1], width, panels, np.maximum(2, order))


def _leader_jumps(channel: SwarmChannel, who: int | slice) -> np.ndarray:
    """Return the leader's deviations at which a follower or an interferer crosses an edge of its lobe."""
    heard = channel.uplink.offset[who][channel.uplink.strength[who] > 0]
    offsets = np.append(channel.leader_offset[who], heard)
    return channel.pattern.edges - offsets[:, None]


def _own_jumps(channel: SwarmChannel, who: int) -> np.ndarray:
    offsets = np.append(channel.own_offset[who], channel.downlink.offset[who])
    return channel.pattern.edges - offsets[:, None]


def leader_nodes(channel: SwarmChannel, who: int | slice, fineness: Fineness) -> Nodes:
    return turn_nodes(channel.jitter[0], _leader_jumps(channel, who), fineness)


def count_leader_nodes(channel: SwarmChannel, who: int | slice, fineness: Fineness) -> int:
    return _count_nodes(channel.jitter[0], _leader_jumps(channel, who), fineness)


def count_own_nodes(channel: SwarmChannel, who: int, fineness: Fineness) -> int:
    return _count_nodes(channel.jitter[1 + who], _own_jumps(channel, who), fineness)


def _count_nodes(deviation: float, jumps: np.ndarray, fineness: Fineness) -> int:
    """Return how many nodes `turn_nodes` gives, without making them."""
    if deviation == 0:
        return 1
    intervals = _intervals(deviation, jumps, fineness)
    return int(intervals.panels @ intervals.order)


class FollowerLinks:
    """One follower's two links, on a grid [leader's deviation, own deviation]."""

    def __init__(
        self, channel: SwarmChannel, who: int, fineness: Fineness, leader: Nodes | None = None
    ) -> None:
        leader = leader or leader_nodes(channel, who, fineness)
        own = turn_nodes(channel.jitter[1 + who], _own_jumps(channel, who), fineness)
        self.leader_weights = leader.weights
        self.own_weights = own.weights
        self._noise_density = channel.noise_density
        self._uplink_fading = channel.uplink.fading[who]
        self._downlink_fading = channel.downlink.fading[who]
        self._loss = 1 / np.maximum(channel.wanted(leader.turns[:, None], own.turns, who), 1e-150)
        self._at_leader = channel.heard(channel.uplink, leader.turns, who)
        self._at_follower = channel.heard(channel.downlink, own.turns, who)

    def uplink(self, level: float, bandwidth: float) -> Grid:
        """Return the chance that the SINR per watt sent is at least `level`."""
        noise = self._noise_density * bandwidth
        return self._uplink_fading.exceeds(level * self._loss, self._at_leader, noise)

    def downlink(self, level: float, bandwidth: float) -> Grid:
        noise = self._noise_density * bandwidth
        return self._downlink_fading.exceeds(level * self._loss.T, self._at_follower, noise).T

    def mean(self, chance: Grid) -> float:
        return min(1.0, float(self.leader_weights @ chance @ self.own_weights))
