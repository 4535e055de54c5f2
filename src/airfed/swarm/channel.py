"""The radio paths of a swarm, with their antenna gains and fading.

Training samples them, and design integrates them.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from airfed.swarm.fluid import BestPort
from airfed.swarm.members import Interferer
from airfed.swarm.settings import Swarm

EVERYONE = slice(None)
Values = float | np.ndarray
"""One number, or many."""


def wrap(angle: np.ndarray) -> np.ndarray:
    return (angle + np.pi) % (2 * np.pi) - np.pi


@dataclass(frozen=True)
class Pattern:
    """The gain of a directional antenna; Zeng et al., eqs. (2) and (3)."""

    side_lobe: float
    steps: int | None = None
    """M of the staircase (3), or None for the smooth lobe (2)."""

    def gain(self, offset: np.ndarray) -> np.ndarray:
        """Return the gain at an angle [rad] from the boresight."""
        x = np.abs(wrap(offset))
        level = x if self.steps is None else np.minimum(np.floor(x * self.steps), self.steps - 1) / self.steps
        return np.where(x <= 1, np.cos(np.pi / 2 * level) ** 2, self.side_lobe)

    @property
    def edges(self) -> np.ndarray:
        """The offsets at which the gain jumps."""
        return np.array([-1.0, 1.0]) if self.steps is None else np.linspace(-1, 1, 2 * self.steps + 1)


@dataclass(frozen=True)
class Rician:
    """Unit-mean Rician power, independent for each link, direction and round."""

    factor: float
    error: float = 1e-13
    """The most by which `exceeds` may fall short. It does so only where the chance is small."""

    def draw(
        self,
        interferers: Float[np.ndarray, "*link interferer"],
        noise: np.ndarray | float,
        generator: np.random.Generator,
    ) -> Float[np.ndarray, "*link"]:
        """Return the SINR per watt of mean wanted power, given the interferers' mean powers."""
        shape = (*interferers.shape[:-1], 1 + interferers.shape[-1])
        powers = generator.noncentral_chisquare(2, 2 * self.factor, shape) / (2 * self.factor + 2)
        return powers[..., 0] / ((powers[..., 1:] * interferers).sum(axis=-1) + noise)

    def exceeds(
        self,
        level: Float[np.ndarray, "row column"],
        interferers: Float[np.ndarray, "row interferer"],
        noise: float,
    ) -> Float[np.ndarray, "row column"]:
        """Return the chance that `draw` gives at least `level`."""
        from airfed.kernels.cpu import rician

        level = np.ascontiguousarray(level)
        interferers = np.ascontiguousarray(interferers)
        tail = _poisson_tail(self.factor, self.error)
        return rician.beats(level, interferers, float(noise), float(self.factor), tail)


@functools.lru_cache(maxsize=32)
def _poisson_tail(mean: float, error: float) -> np.ndarray:
    from scipy.special import pdtrc

    tail = np.append(1.0, pdtrc(np.arange(math.ceil(mean + 10 * math.sqrt(mean) + 20)), mean))
    return tail[tail > error]


def transmission_delay(sinr: np.ndarray, *, payload: float, bandwidth: Values) -> np.ndarray:
    """Return the time [s] to send `payload` [bit] over `bandwidth` [Hz]; Zeng et al., eqs. (4) and (5)."""
    # log1p keeps its precision in deep fades, where 1 + sinr rounds to 1.
    rate = bandwidth * np.log1p(sinr) / np.log(2)
    with np.errstate(divide="ignore"):
        return payload / rate


def required_sinr(deadline: Values, *, payload: float, bandwidth: Values) -> np.ndarray:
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


@dataclass(frozen=True)
class _Receiver:
    """The receiving end of one link."""

    place: complex
    boresight: float
    interferers: tuple[Interferer, ...]


class SwarmChannel:
    """A swarm's geometry as gains and angles. A place is x + jy."""

    def __init__(self, swarm: Swarm) -> None:
        self.pattern = Pattern(swarm.side_lobe_gain, swarm.antenna_steps)
        self.fading = Rician(swarm.rician_factor)
        self.noise_density = float(swarm.noise_density)
        self._antenna = swarm.antenna
        self._gain_over = swarm.path_gain

        followers = swarm.members
        uavs = swarm.uavs
        leader = complex(*swarm.leader.position)
        places = np.array([complex(*follower.position) for follower in followers])
        aims = np.angle(np.append(places.mean() - leader, leader - places))
        self.boresights = np.array(
            [aim if uav.boresight is None else uav.boresight for uav, aim in zip(uavs, aims, strict=True)]
        )
        """The leader's first, as in `jitter`."""
        self.jitter = np.sqrt(
            [swarm.jitter_variance if uav.jitter_variance is None else uav.jitter_variance for uav in uavs]
        )
        self.path_gain = swarm.path_gain(np.abs(places - leader))
        self.leader_offset = np.angle(places - leader) - self.boresights[0]
        self.own_offset = np.angle(leader - places) - self.boresights[1:]

        at_leader = [_Receiver(leader, self.boresights[0], follower.interferers) for follower in followers]
        at_followers = [
            _Receiver(place, boresight, swarm.downlink_interferers)
            for place, boresight in zip(places, self.boresights[1:], strict=True)
        ]
        self.uplink = self._interference(at_leader, receives=False)
        self.downlink = self._interference(at_followers, receives=True)

    def _interference(self, receivers: list[_Receiver], *, receives: bool) -> Interference:
        """Return what the receivers hear. `receives` says whether they are the followers."""
        shape = (len(receivers), max(len(receiver.interferers) for receiver in receivers))
        strength = np.zeros(shape)
        offset = np.zeros(shape)
        for row, receiver in enumerate(receivers):
            for column, source in enumerate(receiver.interferers):
                path = receiver.place - complex(*source.position)
                gain = self.pattern.gain(np.array(np.angle(path) - source.boresight))
                strength[row, column] = source.power * gain * self._gain_over(np.abs(path))
                offset[row, column] = np.angle(-path) - receiver.boresight
        if self._antenna.ports == 1:
            return Interference(strength, offset, [self.fading] * len(receivers))
        # A follower that sends is not affected by the interferers, so their bearings do not matter.
        offset_at_follower = offset if receives else np.zeros(shape)
        bearings = np.c_[self.own_offset, offset_at_follower] + self.boresights[1:, None]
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
        self, generator: np.random.Generator, rounds: int, uplink_bandwidth: Values, downlink_bandwidth: float
    ) -> tuple[Float[np.ndarray, "round follower"], Float[np.ndarray, "round follower"]]:
        """Return the SINR per watt sent, on the uplinks and on the downlinks."""
        turns = self.jitter * generator.standard_normal((rounds, len(self.jitter)))
        leader = turns[:, :1]
        own = turns[:, 1:]
        up = self._fade(self.uplink, leader, self.noise_density * uplink_bandwidth, generator)
        down = self._fade(self.downlink, own, self.noise_density * downlink_bandwidth, generator)
        wanted = self.wanted(leader, own)
        return wanted * up, wanted * down

    def _fade(
        self, sources: Interference, turn: np.ndarray, noise: Values, generator: np.random.Generator
    ) -> np.ndarray:
        heard = self.heard(sources, turn)
        if self._antenna.ports == 1:
            return self.fading.draw(heard, noise, generator)
        noises = np.broadcast_to(noise, len(sources.fading))
        drawn = [link.draw(heard[:, who], noises[who], generator) for who, link in enumerate(sources.fading)]
        return np.transpose(drawn)
