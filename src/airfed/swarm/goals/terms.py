"""A goal's cost and its constraints' margins, from figures that are either quick or exact."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import logit

from airfed.swarm.goals.brief import Brief
from airfed.swarm.goals.draft import SwarmDraft

Scalar = Float[np.ndarray, "*draft 1"]


class Figures(NamedTuple):
    """What a draft achieves at one jitter. A figure that nothing reads may be left out."""

    arriving: Scalar
    """Samples in a round."""
    joint: Float[np.ndarray, "*draft follower"]
    """The chance to arrive."""
    control: Float[np.ndarray, "*draft follower"]
    log_gap: Scalar | None = None
    """After the rounds in question."""
    log_floor: Scalar | None = None
    airtime: Float[np.ndarray, "*draft follower"] | None = None
    """The mean share of its slot in which a follower sends, if it has trained in time."""
    sure_airtime: Float[np.ndarray, " follower"] | None = None
    """The share that it keeps within, with the confidence of the energy limit. Else the whole slot counts."""


def cost(brief: Brief, draft: SwarmDraft, rounds: Scalar, figures: Figures) -> Scalar:
    """Return the logarithm of what the goal makes least."""
    if brief.goal == "error-floor":
        assert figures.log_floor is not None
        return figures.log_floor
    # Without a predictor, the rounds are taken to fall as the arriving samples rise.
    log_rounds = np.log(rounds) if brief.is_predicted else -np.log(np.maximum(figures.arriving, 1e-200))
    if brief.goal == "time":
        return log_rounds + np.log(_round_time(brief, draft))
    if brief.goal == "energy":
        assert figures.airtime is not None
        # A follower that misses the deadline has computed, but does not send.
        airtime = brief.problem.punctuality * figures.airtime
        spent = _round_energy(brief, draft, airtime, brief.problem.working)
        return log_rounds + np.log(spent.sum(axis=-1, keepdims=True))
    return log_rounds


def control_margins(brief: Brief, control: np.ndarray) -> np.ndarray:
    """Return a margin of (15) for each follower. Its slope stays useful far below the limit."""
    needed = brief.problem.swarm.limits.control_confidence
    chance = np.clip(control, 1e-12, 1 - 1e-12)
    return np.where(np.isfinite(brief.problem.delay_limits), logit(chance) - logit(needed), 1.0)


def arrival_margins(brief: Brief, joint: np.ndarray) -> np.ndarray:
    """Return a margin of each follower's least chance to arrive, or none where there is no such limit."""
    needed = brief.problem.swarm.limits.arrival_confidence
    return np.log(np.maximum(joint, 1e-12) / needed) if needed else joint[..., :0]


def margins(
    brief: Brief, draft: SwarmDraft, rounds: Scalar, figures: Figures
) -> Float[np.ndarray, "*draft term"]:
    """Return a number for each constraint that depends on the channel, which is negative where it fails."""
    problem = brief.problem
    sure_airtime = np.ones(problem.count) if figures.sure_airtime is None else figures.sure_airtime
    spent = rounds * _round_energy(brief, draft, sure_airtime)
    parts = [
        control_margins(brief, figures.control),
        arrival_margins(brief, figures.joint),
        np.log(problem.swarm.limits.energy / spent),
    ]
    if brief.seeks_the_target:
        assert brief.learning.target and figures.log_gap is not None
        parts.append(math.log(brief.learning.target) - figures.log_gap)
    elif problem.convergence:
        parts.append(np.log(rounds / fractional_theorem_rounds(brief, figures.arriving)))
    if brief.deadline:
        parts.append(np.log(brief.deadline / (rounds * _round_time(brief, draft))))
    return np.concatenate(parts, axis=-1)


def fractional_theorem_rounds(brief: Brief, arriving: Scalar) -> Scalar:
    """Return the paper's φ before it is rounded up."""
    convergence = brief.problem.convergence
    assert convergence
    rate = np.clip(arriving / sum(brief.problem.samples) * convergence.condition, 1e-15, 1 - 1e-15)
    return np.maximum(math.log(convergence.reduction) / np.log1p(-rate), 1e-3)


def cap_margins(brief: Brief, draft: SwarmDraft) -> Float[np.ndarray, "*draft cap"]:
    limits = brief.problem.swarm.limits
    parts = [draft.powers[..., :0]]
    for amounts, cap in (
        (draft.powers, limits.total_power),
        (draft.bandwidths, limits.total_uplink_bandwidth),
    ):
        if cap:
            parts.append(np.log(cap / amounts.sum(axis=-1, keepdims=True)))
    return np.concatenate(parts, axis=-1)


def _round_time(brief: Brief, draft: SwarmDraft) -> Scalar:
    return brief.problem.compute_time + draft.radio_time


def _round_energy(
    brief: Brief, draft: SwarmDraft, airtime: np.ndarray, working: np.ndarray | float = 1.0
) -> Float[np.ndarray, "*draft uav"]:
    """Return `Problem.round_energy` for many drafts, if each UAV computes and sends with that chance."""
    on_the_air = np.concatenate([1 - draft.uplink_share, draft.uplink_share * airtime], axis=-1)
    flight = _round_time(brief, draft) * brief.flight_power
    computing = np.multiply(working, brief.problem.compute_energy)
    swarm = brief.problem.swarm
    radiated = working * draft.radio_time * draft.powers * on_the_air
    return computing + flight + radiated / swarm.amplifier_efficiency + swarm.circuit_power * draft.radio_time
