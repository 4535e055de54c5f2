"""Drafts to descend from that differ in the round, the split, or the followers that speak."""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool

from airfed.swarm.goals.draft import Draft
from airfed.swarm.goals.landscape import Found, Landscape, best_of
from airfed.swarm.problem import Problem

_SHARES = (0.25, 0.5, 0.7, 0.87)
_HUSHED = 1e-3
"""The share of power and band that leaves a follower next to silent."""
_HEARD = 0.05
"""The least chance to arrive with which a follower counts as speaking."""


def scan_radio(landscape: Landscape, start: Draft) -> Found:
    """Return the best of some round lengths and splits."""
    times = [start.radio_time.item()]
    if "round_time" in landscape.free:
        shortest, longest = landscape.brief.radio_time_bounds
        # They do not depend on the length that was typed, which may let nothing through.
        times = np.geomspace(4 * shortest, longest, int(np.log2(longest / shortest))).tolist()
    drafts = (_with_best_split(landscape, replace(start, radio_time=np.array([time]))) for time in times)
    return best_of(map(landscape.score, drafts))[0]


def _with_best_split(landscape: Landscape, draft: Draft) -> Draft:
    """By the samples that arrive, since a score takes long for a model with many parameters."""
    drafts = [replace(draft, uplink_share=np.array([share])) for share in _SHARES]
    return max(drafts, key=lambda one: landscape.estimates(one)[-1].arriving().item())


def lone_followers(landscape: Landscape, start: Draft, count: int) -> list[Found]:
    """Return the best drafts in which one follower speaks alone."""
    return _best_casts(landscape, start, np.eye(landscape.brief.problem.count, dtype=bool), count)


def switched_followers(landscape: Landscape, start: Draft, count: int) -> list[Found]:
    """Return the best drafts in which one follower more, or one fewer, speaks."""
    speaking = landscape.estimates(start)[0].joint() > _HEARD
    casts = speaking ^ np.eye(len(speaking), dtype=bool)
    return _best_casts(landscape, start, casts[casts.any(axis=1)], count)


def _best_casts(
    landscape: Landscape, start: Draft, casts: Bool[np.ndarray, "cast follower"], count: int
) -> list[Found]:
    """A silent follower has no slope, so no descent wakes it.

    Silence pays under a total cap, where the goal counts the radio's energy, and where some
    followers' data lead to the target sooner than all. A least chance to arrive forbids it.
    """
    brief = landscape.brief
    limits = brief.problem.swarm.limits
    has_cap = limits.total_power or limits.total_uplink_bandwidth
    silence_may_pay = has_cap or brief.is_predicted or brief.goal == "energy"
    if limits.arrival_confidence or not (count and silence_may_pay):
        return []
    return best_of((landscape.score(with_speakers(brief.problem, start, cast)) for cast in casts), count)


def with_speakers(problem: Problem, start: Draft, speaks: Bool[np.ndarray, " follower"]) -> Draft:
    """Return the draft with all power and band shared evenly among those that speak."""
    limits = problem.swarm.limits
    shares = np.where(speaks, 1, _HUSHED)
    powers = problem.swarm.max_power * np.append(1, shares)
    powers *= min(1, (limits.total_power or np.inf) / powers.sum())
    if band := limits.total_uplink_bandwidth:
        return replace(start, powers=powers, bandwidths=band * shares / shares.sum())
    return replace(start, powers=powers)
