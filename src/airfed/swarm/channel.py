"""The radio paths of a swarm. Training samples them, and design integrates them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from airfed.radio.patterns import Pattern
from airfed.swarm.fading import Rician
from airfed.swarm.fluid import BestPort
from airfed.swarm.members import Interferer
from airfed.swarm.settings import Swarm

EVERYONE = slice(None)


def transmission_delay(sinr: np.ndarray, *, payload: float, bandwidth: Any) -> np.ndarray:
    """Return the time [s] to send `payload` [bit] over `bandwidth` [Hz]; Zeng et al., eqs. (4) and (5)."""
    # log1p keeps its precision in deep fades, where 1 + sinr rounds to 1.
    rate = bandwidth * np.log1p(sinr) / np.log(2)
    with np.errstate(divide="ignore"):
        return payload / rate


def required_sinr(deadline: Any, *, payload: float, bandwidth: Any) -> np.ndarray:
    """Return the SINR at which `transmission_delay` equals `deadline`."""
    with np.errstate(divide="ignore"):
        return np.expm1(np.minimum(np.log(2) * payload / np.multiply(bandwidth, deadline), 200))


@dataclass(frozen=True)
class Interference:
    """What reaches the receiver of each follower's link in one direction. Short rows are padded."""

    strength: Float[np.ndarray, "follower interferer"]
    """Mean power [W] before the receiver's antenna."""
    offset: Float[np.ndarray, "follower interferer"]
    """Angle from the receiver's boresight."""
    fading: Sequence[Rician | BestPort]
    """Of each follower's link."""


class SwarmChannel:
    def __init__(self, swarm: Swarm) -> None:
        members = swarm.members
        self.pattern = Pattern(swarm.side_lobe_gain, swarm.antenna_steps)
        self.fading, self._antenna = Rician(swarm.rician_factor), swarm.antenna
        self.noise_density, self._exponent = float(swarm.noise_density), swarm.path_loss_exponent
        leader, places = (
            complex(*swarm.leader.position),
            np.array([complex(*one.position) for one in members]),
        )
        aims = np.angle(np.append(places.mean() - leader, leader - places))
        uavs = swarm.uavs
        self.boresights = np.array(
            [aim if uav.boresight is None else uav.boresight for uav, aim in zip(uavs, aims, strict=True)]
        )
        """The leader's first, as in `jitter`."""
        self.jitter = np.sqrt(
            [swarm.jitter_variance if uav.jitter_variance is None else uav.jitter_variance for uav in uavs]
        )
        self.path_gain = np.abs(places - leader) ** -self._exponent
        self.leader_offset = np.angle(places - leader) - self.boresights[0]
        self.own_offset = np.angle(leader - places) - self.boresights[1:]
        at_leader = [(leader, self.boresights[0], one.interferers) for one in members]
        at_followers = [
            (place, aim, swarm.downlink_interferers)
            for place, aim in zip(places, self.boresights[1:], strict=True)
        ]
        self.uplink = self._interference(at_leader, receives=False)
        self.downlink = self._interference(at_followers, receives=True)

    def _interference(
        self, receivers: list[tuple[complex, float, tuple[Interferer, ...]]], *, receives: bool
    ) -> Interference:
        strength, offset = np.zeros((2, len(receivers), max(len(sources) for *_, sources in receivers)))
        for row, (place, aim, sources) in enumerate(receivers):
            for column, source in enumerate(sources):
                path = place - complex(*source.position)
                gain = self.pattern.gain(np.array(np.angle(path) - source.boresight))
                strength[row, column] = source.power * gain * abs(path) ** -self._exponent
                offset[row, column] = np.angle(-path) - aim
        if self._antenna.ports == 1:
            return Interference(strength, offset, [self.fading] * len(receivers))
        bearings = np.c_[self.own_offset, offset * receives] + self.boresights[1:, None]
        fading = [
            BestPort(self.fading.factor, self._antenna, tuple(row), receives) for row in bearings.tolist()
        ]
        return Interference(strength, offset, fading)

    def wanted(
        self, leader_turn: np.ndarray, own_turn: np.ndarray, who: int | slice = EVERYONE
    ) -> np.ndarray:
        """Return the mean gain between the leader and followers, both ways, given their deviations."""
        at_leader = self.pattern.gain(self.leader_offset[who] + leader_turn)
        return self.path_gain[who] * at_leader * self.pattern.gain(self.own_offset[who] + own_turn)

    def heard(self, sources: Interference, turn: np.ndarray, who: int | slice = EVERYONE) -> np.ndarray:
        """Return each interferer's mean power at a receiver, on a last axis, given its deviation."""
        return sources.strength[who] * self.pattern.gain(sources.offset[who] + turn[..., None])

    def draw(
        self, generator: np.random.Generator, rounds: int, uplink_bandwidth: Any, downlink_bandwidth: float
    ) -> tuple[Float[np.ndarray, "round follower"], Float[np.ndarray, "round follower"]]:
        """Return the SINR per watt sent, on the uplinks and on the downlinks."""
        turns = self.jitter * generator.standard_normal((rounds, len(self.jitter)))
        leader, own = turns[:, :1], turns[:, 1:]
        up = self._fade(self.uplink, leader, self.noise_density * uplink_bandwidth, generator)
        down = self._fade(self.downlink, own, self.noise_density * downlink_bandwidth, generator)
        wanted = self.wanted(leader, own)
        return wanted * up, wanted * down

    def _fade(
        self, sources: Interference, turn: np.ndarray, noise: Any, generator: np.random.Generator
    ) -> np.ndarray:
        heard = self.heard(sources, turn)
        if self._antenna.ports == 1:
            return self.fading.draw(heard, noise, generator)
        links = zip(sources.fading, heard.swapaxes(0, 1), np.broadcast_to(noise, heard.shape[1]), strict=True)
        return np.transpose([link.draw(means, own_noise, generator) for link, means, own_noise in links])
