"""The links' chances on a coarse grid, for many drafts at once.

The grid's panels are split where a gain jumps, so the chances are smooth in the geometry. The leader's
deviation is kept by panel: the followers are then nearly independent in each, and each follower's chances
depend on its own knobs alone.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Complex, Float

from airfed.core.memory import require_memory
from airfed.swarm.channel import Interference, Rician, wrap
from airfed.swarm.goals.draft import SwarmDraft
from airfed.swarm.members import Interferer
from airfed.swarm.problem import Problem

_REACH = 4.2
"""Standard deviations that are integrated."""
_WIDEST_PANEL = 0.4
_FEWEST_PANELS = 6
_UNIT_NODES = (1 + np.array([-1, 1]) / math.sqrt(3)) / 2
_TIME_NODES, _TIME_WEIGHTS = np.polynomial.legendre.leggauss(12)
_GRIDS_ALIVE = 8
_NEAR_THE_NULLS = np.outer([-1, 1], [0.9, 0.98, 0.996]).ravel()
"""[rad]. A strong link fails only right beside the null at its lobe's edge, which coarse nodes would miss."""
_RAMP = 0.05
"""[rad]."""

Column = Float[np.ndarray, "draft follower"]


class Knobs(NamedTuple):
    """All that one follower's chances depend on. Lengths are in metres, and the radio's are logarithms."""

    leader_x: Column
    leader_y: Column
    leader_aim: Column
    x: Column
    y: Column
    aim: Column
    log_power: Column
    log_bandwidth: Column
    log_leader_power: Column
    log_uplink_slot: Column
    log_downlink_slot: Column

    @classmethod
    def of(cls, draft: SwarmDraft) -> Self:
        places = draft.places
        aims = draft.aims
        log_powers = np.log(np.maximum(draft.powers, 1e-40))
        knobs = np.broadcast_arrays(
            *(places[..., :1].real, places[..., :1].imag, aims[..., :1]),
            *(places[..., 1:].real, places[..., 1:].imag, aims[..., 1:]),
            *(log_powers[..., 1:], np.log(draft.bandwidths), log_powers[..., :1]),
            np.log(draft.uplink_share * draft.radio_time),
            np.log((1 - draft.uplink_share) * draft.radio_time),
        )
        return cls(*(knob.reshape(-1, knob.shape[-1]) for knob in knobs))


class Chances(NamedTuple):
    joint: Float[np.ndarray, "draft panel follower"]
    """To meet both deadlines, given the panel of the leader's deviation."""
    control: Column
    airtime: Column
    """The mean share of its slot in which a follower sends."""


class _Sources(NamedTuple):
    """The interferers of each follower's link. Short rows are padded with silent ones."""

    place: Complex[np.ndarray, "follower source"]
    aim: Float[np.ndarray, "follower source"]
    power: Float[np.ndarray, "follower source"]

    @classmethod
    def of(cls, rows: Sequence[Sequence[Interferer]]) -> Self:
        shape = (len(rows), max(map(len, rows)))
        sources = cls(np.zeros(shape, complex), np.zeros(shape), np.zeros(shape))
        for row, interferers in enumerate(rows):
            for column, source in enumerate(interferers):
                sources.place[row, column] = complex(*source.position)
                sources.aim[row, column] = source.boresight
                sources.power[row, column] = source.power
        return sources


class _End(NamedTuple):
    """One end of each link, at each node of its deviation."""

    weights: Float[np.ndarray, "draft follower node"]
    panel: np.ndarray
    """Of each node."""
    gain: Float[np.ndarray, "draft follower node"]
    """Towards the other end."""
    heard: Float[np.ndarray, "draft follower node source"]


class QuickChannel:
    """A swarm's channel at one jitter. With fluid antennas it holds only for the problem's own layout."""

    def __init__(self, problem: Problem, *, counts_airtime: bool, counts_rare_losses: bool) -> None:
        swarm = problem.swarm
        self._problem = problem
        self._counts_airtime = counts_airtime
        self._finer_at = _NEAR_THE_NULLS if counts_rare_losses else np.empty(0)
        self._pattern = problem.channel.pattern
        self._fading = Rician(swarm.rician_factor, error=1e-5)
        self._on_uplinks = _Sources.of([follower.interferers for follower in swarm.members])
        self._on_downlinks = _Sources.of([swarm.downlink_interferers] * problem.count)
        jitter = np.maximum(problem.channel.jitter, 1e-9)
        self._leader_jitter = np.full(problem.count, jitter[0])
        self._own_jitter = jitter[1:]
        _, weights, _ = _nodes(jitter[:1], np.zeros((1, 1, 0)))
        self.likelihood = weights.reshape(-1, len(_UNIT_NODES)).sum(axis=1)
        """Of each panel of the leader's deviation."""

    def chances(self, knobs: Knobs) -> Chances:
        leader_place = knobs.leader_x + 1j * knobs.leader_y
        place = knobs.x + 1j * knobs.y
        leader = self._end(leader_place, knobs.leader_aim, place, self._leader_jitter, self._on_uplinks)
        own = self._end(place, knobs.aim, leader_place, self._own_jitter, self._on_downlinks)
        require_memory(
            8 * _GRIDS_ALIVE * leader.gain.size * own.gain.shape[-1],
            "Designing the swarm for a goal",
            "Lower link.antenna_steps or leave it out, or give fewer interferers or followers.",
        )
        path_gain = self._path_gain(place - leader_place)[..., None, None]
        loss = 1 / np.maximum(path_gain * leader.gain[..., None] * own.gain[..., None, :], 1e-150)
        uplink = self._uplink(knobs, np.exp(knobs.log_uplink_slot)[..., None], loss, leader)
        downlink, command = self._downlinks(knobs, loss, own)

        def given_leader(chance: np.ndarray) -> np.ndarray:
            return (chance @ own.weights[..., None])[..., 0]

        in_panel = (leader.panel[..., None] == np.arange(len(self.likelihood))) * leader.weights[..., None]
        joint = (given_leader(uplink * downlink)[..., None, :] @ in_panel)[..., 0, :] / in_panel.sum(axis=-2)
        control = (leader.weights * given_leader(command)).sum(axis=-1)
        airtime = self._airtime(knobs, loss, leader, own) if self._counts_airtime else np.ones_like(control)
        return Chances(joint.swapaxes(-1, -2) * self._problem.punctuality, control, airtime)

    def _uplink(self, knobs: Knobs, deadlines: np.ndarray, loss: np.ndarray, leader: _End) -> np.ndarray:
        """Return the chances to be in time. The last axes of `deadlines` and `loss` broadcast."""
        band = np.exp(knobs.log_bandwidth)
        level = self._problem.level(deadlines, np.exp(knobs.log_power)[..., None], band[..., None])
        return self._exceeds(self._problem.channel.uplink, level[..., None, :] * loss, leader.heard, band)

    def _downlinks(self, knobs: Knobs, loss: np.ndarray, own: _End) -> list[np.ndarray]:
        """Return the chances of the broadcast to keep its slot, and to keep the control delay."""
        problem = self._problem
        band = np.full_like(knobs.x, problem.swarm.downlink_bandwidth)
        levels = [
            problem.level(deadline, np.exp(knobs.log_leader_power), band)[..., None, None] * loss
            for deadline in (np.exp(knobs.log_downlink_slot), problem.delay_limits)
        ]
        # One call for both is twice as fast, since its rows are longer.
        side_by_side = np.concatenate(levels, axis=-2).swapaxes(-1, -2)
        chances = self._exceeds(problem.channel.downlink, side_by_side, own.heard, band)
        return np.split(chances.swapaxes(-1, -2), 2, axis=-2)

    def _airtime(self, knobs: Knobs, loss: np.ndarray, leader: _End, own: _End) -> Column:
        # In the root of time, the nodes crowd at the start, where a good link ends.
        roots = (_TIME_NODES + 1) / 2
        # A follower's own jitter is averaged first, since a mean time hardly depends on it.
        typical_loss = np.exp(np.log(loss) @ own.weights[..., None])
        done = self._uplink(knobs, roots**2 * np.exp(knobs.log_uplink_slot)[..., None], typical_loss, leader)
        return 1 - (leader.weights * (done @ (roots * _TIME_WEIGHTS))).sum(axis=-1)

    def _path_gain(self, path: np.ndarray) -> np.ndarray:
        return self._problem.swarm.path_gain(np.maximum(np.abs(path), 1e-3))

    def _source_gain(self, offset: np.ndarray) -> np.ndarray:
        """Return an interferer's gain, with the jump from its lobe's null to its side lobe as a ramp.

        The ramp lies inside the lobe, so a design that seeks the null keeps clear of the jump.
        """
        gain = self._pattern.gain(offset)
        up_the_ramp = np.clip((np.abs(wrap(offset)) - 1) / _RAMP + 1, 0, 1)
        return np.maximum(gain, self._pattern.side_lobe * up_the_ramp**2 * (3 - 2 * up_the_ramp))

    def _end(
        self, place: np.ndarray, aim: np.ndarray, other: np.ndarray, jitter: np.ndarray, sources: _Sources
    ) -> _End:
        paths = place[..., None] - sources.place
        strength = sources.power * self._source_gain(np.angle(paths) - sources.aim) * self._path_gain(paths)
        towards = np.concatenate([(other - place)[..., None], -paths], axis=-1)
        offsets = np.angle(towards) - aim[..., None]
        jumps = (self._pattern.edges - offsets[..., None]).reshape(*place.shape, -1)
        splits = np.concatenate([jumps, self._finer_at - offsets[..., :1]], axis=-1)
        turns, weights, panel = _nodes(jitter, wrap(splits))
        gains = self._pattern.gain(offsets[..., None, :] + turns[..., None])
        return _End(weights, panel, gains[..., 0], gains[..., 1:] * strength[..., None, :])

    def _exceeds(
        self, links: Interference, levels: np.ndarray, heard: np.ndarray, bandwidth: Column
    ) -> np.ndarray:
        """Return the chance to reach `levels` [draft, follower, receiver's node, column]."""
        noise = self._problem.channel.noise_density * bandwidth
        if self._problem.swarm.antenna.ports > 1:
            grids = [
                links.fading[who].exceeds(levels[draft, who], heard[draft, who], noise[draft, who])
                for draft, who in np.ndindex(noise.shape)
            ]
            return np.reshape(grids, levels.shape)
        # Relative to their own noise, all links fit in one call.
        rows = math.prod(levels.shape[:-1])
        relative_levels = (levels * noise[..., None, None]).reshape(rows, -1)
        relative_heard = (heard / noise[..., None, None]).reshape(rows, heard.shape[-1])
        return self._fading.exceeds(relative_levels, relative_heard, 1.0).reshape(levels.shape)


def _nodes(
    deviation: Float[np.ndarray, " follower"], jumps: Float[np.ndarray, "draft follower jump"]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the nodes of a wrapped Gaussian angle, their weights, and the panel of each."""
    deviation = deviation[:, None]
    reach = np.minimum(_REACH * deviation, np.pi)
    panels = max(_FEWEST_PANELS, math.ceil(2 * reach.max() / _WIDEST_PANEL))
    # All rows get as many nodes as the one with the most jumps. Their spare intervals have no width.
    is_near = np.abs(jumps) < reach
    splits = np.sort(np.where(is_near, jumps, reach), axis=-1)[..., : is_near.sum(axis=-1).max()]
    edges = np.broadcast_to(reach * np.linspace(-1, 1, panels + 1), (*jumps.shape[:-1], panels + 1))
    ends = np.sort(np.concatenate([edges, splits], axis=-1), axis=-1)
    widths = np.diff(ends, axis=-1)
    turns = (ends[..., :-1, None] + widths[..., None] * _UNIT_NODES).reshape(*jumps.shape[:-1], -1)

    turns_around = int(deviation.max() + 0.5)
    laps = 2 * np.pi * np.arange(-turns_around, turns_around + 1)
    density = np.exp(-0.5 * ((turns[..., None] + laps) / deviation[..., None]) ** 2).sum(axis=-1)
    mass = widths.repeat(len(_UNIT_NODES), axis=-1) * density
    panel = np.minimum((turns / reach + 1) / 2 * panels, panels - 1).astype(int)
    return turns, mass / mass.sum(axis=-1, keepdims=True), panel
