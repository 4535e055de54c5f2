"""Success probabilities without sampling: fading in closed form, and both deviations by quadrature."""

import functools
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from airfed.radio.patterns import wrap
from airfed.swarm.channel import SwarmChannel

_REACH = 6.0
"""Standard deviations that are integrated. Two parts in a billion lie beyond."""


@dataclass(frozen=True)
class Fineness:
    panel: float
    """The widest panel [rad]. For a small jitter it is ten times this many standard deviations."""
    order: int
    """Nodes in the widest panel."""


ROUGH, SEARCH, EXACT = Fineness(0.4, 4), Fineness(0.2, 5), Fineness(0.1, 8)

_legendre = functools.cache(np.polynomial.legendre.leggauss)


def turn_nodes(deviation: float, jumps: np.ndarray, fineness: Fineness) -> tuple[np.ndarray, np.ndarray]:
    """Return nodes and weights for a wrapped Gaussian angle, in panels that end where the integrand jumps."""
    if deviation == 0:
        return np.zeros(1), np.ones(1)
    reach, widest = min(_REACH * deviation, np.pi), fineness.panel * min(1, 10 * deviation)
    jumps = wrap(jumps.ravel())
    ends = np.unique(np.concatenate([[-reach, reach], jumps[np.abs(jumps) < reach]]))
    nodes, weights = [], []
    for start, width in zip(ends, np.diff(ends), strict=False):
        panels = int(np.ceil(width / widest))
        x, w = _legendre(max(2, int(np.ceil(fineness.order * np.sqrt(width / panels / widest)))))
        nodes.append(start + (np.arange(panels)[:, None] + (x + 1) / 2).ravel() * width / panels)
        weights.append(np.tile(w * width / panels, panels))
    turns = np.concatenate(nodes)
    laps = 2 * np.pi * np.arange(-int(deviation) - 1, int(deviation) + 2)[:, None]
    mass = np.concatenate(weights) * np.exp(-0.5 * ((turns + laps) / deviation) ** 2).sum(axis=0)
    return turns, mass / mass.sum()


def leader_nodes(
    channel: SwarmChannel, who: int | slice, fineness: Fineness
) -> tuple[np.ndarray, np.ndarray]:
    heard = channel.uplink.offset[who][channel.uplink.strength[who] > 0]
    offsets = np.append(channel.leader_offset[who], heard)
    return turn_nodes(channel.jitter[0], channel.pattern.edges - offsets[:, None], fineness)


class FollowerLinks:
    """One follower's two links, on a grid [leader's deviation, own deviation]."""

    def __init__(
        self,
        channel: SwarmChannel,
        who: int,
        fineness: Fineness,
        leader: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        leader_turns, self.leader_weights = leader or leader_nodes(channel, who, fineness)
        offsets = np.append(channel.own_offset[who], channel.downlink.offset[who])
        own_turns, self.own_weights = turn_nodes(
            channel.jitter[1 + who], channel.pattern.edges - offsets[:, None], fineness
        )
        self._channel, self._up, self._down = (
            channel,
            channel.uplink.fading[who],
            channel.downlink.fading[who],
        )
        self._loss = 1 / np.maximum(channel.wanted(leader_turns[:, None], own_turns, who), 1e-150)
        self._at_leader = channel.heard(channel.uplink, leader_turns, who)
        self._at_follower = channel.heard(channel.downlink, own_turns, who)

    def uplink(self, level: float, bandwidth: float) -> Float[np.ndarray, "leader own"]:
        """Return the chance that the SINR per watt sent is at least `level`."""
        return self._up.exceeds(level * self._loss, self._at_leader, self._channel.noise_density * bandwidth)

    def downlink(self, level: float, bandwidth: float) -> Float[np.ndarray, "leader own"]:
        noise = self._channel.noise_density * bandwidth
        return self._down.exceeds(level * self._loss.T, self._at_follower, noise).T

    def mean(self, chance: Float[np.ndarray, "leader own"]) -> float:
        return min(1.0, float(self.leader_weights @ chance @ self.own_weights))
