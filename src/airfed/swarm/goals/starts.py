"""Drafts to descend from, since the lobes' edges leave many local optima.

They differ in the round, the split, the followers that send, or the layout.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from airfed.swarm.goals.chances import Knobs
from airfed.swarm.goals.draft import SwarmDraft
from airfed.swarm.goals.landscape import Landscape, ScoredDraft, best_of
from airfed.swarm.goals.terms import arrival_margins, control_margins
from airfed.swarm.problem import Problem

_SHARES = (0.25, 0.5, 0.7, 0.87)
_SILENT_SHARE = 1e-3
"""The share of power and band that leaves a follower nearly silent."""
_ACTIVE_CHANCE = 0.05
"""The least chance to arrive with which a follower counts as active."""

_AIMS = np.linspace(-np.pi, np.pi, 12, endpoint=False)
_LEADERS = 480
"""How many places and aims of the leader a scan tries."""
_DISTANCES = 3
_RING = np.exp(2j * np.pi * np.arange(8) / 8)
_DISC = np.concatenate([0.999 * _RING, _RING / 2, [0]])
_SHORT_ROUNDS = (11, 18, 32)
"""For a leader right beside a follower, as multiples of the shortest radio time."""
_PENALTY_WEIGHT = 0.1
_LINKS_AT_ONCE = 120


def scan_radio(landscape: Landscape, start: SwarmDraft) -> ScoredDraft:
    """Return the best of some round lengths and splits."""
    times = [start.radio_time.item()]
    if "round_time" in landscape.free:
        shortest, longest = landscape.brief.radio_time_bounds
        # They do not depend on the length that was typed, which may let nothing through.
        times = np.geomspace(4 * shortest, longest, int(np.log2(longest / shortest))).tolist()
    drafts = (_with_best_split(landscape, replace(start, radio_time=np.array([time]))) for time in times)
    return best_of(map(landscape.score, drafts))[0]


def _with_best_split(landscape: Landscape, draft: SwarmDraft) -> SwarmDraft:
    """By the samples that arrive, since a score takes long for a model with many parameters."""
    drafts = [replace(draft, uplink_share=np.array([share])) for share in _SHARES]
    return max(drafts, key=lambda one: landscape.estimates(one)[-1].arriving().item())


def lone_followers(landscape: Landscape, start: SwarmDraft, count: int) -> list[ScoredDraft]:
    """Return the best drafts in which only one follower sends."""
    return _best_with_senders(landscape, start, np.eye(landscape.brief.problem.count, dtype=bool), count)


def switched_followers(landscape: Landscape, start: SwarmDraft, count: int) -> list[ScoredDraft]:
    """Return the best drafts in which one follower more, or one fewer, sends."""
    active = landscape.estimates(start)[0].joint() > _ACTIVE_CHANCE
    sets = active ^ np.eye(len(active), dtype=bool)
    return _best_with_senders(landscape, start, sets[sets.any(axis=1)], count)


def _best_with_senders(
    landscape: Landscape, start: SwarmDraft, sets: Bool[np.ndarray, "set follower"], count: int
) -> list[ScoredDraft]:
    """A silent follower has no slope, so no descent makes it send.

    Silence pays under a total cap, where the goal counts the radio's energy, and where some
    followers' data lead to the target sooner than all. A least chance to arrive forbids it.
    """
    brief = landscape.brief
    limits = brief.problem.swarm.limits
    has_cap = limits.total_power or limits.total_uplink_bandwidth
    silence_may_pay = has_cap or brief.is_predicted or brief.goal == "energy"
    if limits.arrival_confidence or not (count and silence_may_pay):
        return []
    return best_of((landscape.score(with_senders(brief.problem, start, sends)) for sends in sets), count)


def with_senders(problem: Problem, start: SwarmDraft, sends: Bool[np.ndarray, " follower"]) -> SwarmDraft:
    """Return the draft with all power and band shared evenly among those that send."""
    limits = problem.swarm.limits
    shares = np.where(sends, 1, _SILENT_SHARE)
    powers = problem.swarm.max_power * np.append(1, shares)
    powers *= min(1, (limits.total_power or np.inf) / powers.sum())
    if band := limits.total_uplink_bandwidth:
        return replace(start, powers=powers, bandwidths=band * shares / shares.sum())
    return replace(start, powers=powers)


class _Values(NamedTuple):
    arriving: Float[np.ndarray, "draft follower"]
    """As a share of all samples."""
    penalty: Float[np.ndarray, "draft follower"]
    """Where (15) fails, or the follower seldom arrives."""

    @property
    def total(self) -> np.ndarray:
        return self.arriving + self.penalty


def turned_leader(landscape: Landscape, start: SwarmDraft, count: int) -> list[ScoredDraft]:
    """Return the best drafts in which the leader points elsewhere, since a descent stops at a lobe's edge."""
    if not count or "boresights" not in landscape.free:
        return []
    is_leader = np.arange(len(start.places)) == 0
    turns = _AIMS[np.abs(_AIMS) > 0.1]
    drafts = (replace(start, boresights=start.aims + turn * is_leader) for turn in turns)
    return best_of(map(landscape.score, drafts), count)


class LayoutScan:
    """Scores a layout by the samples that arrive under a draft's radio, which is a sum over the followers."""

    def __init__(self, landscape: Landscape) -> None:
        self._landscape = landscape
        self._brief = landscape.brief
        self._free = landscape.free
        self._channel = landscape.channels[-1]
        self._room = landscape.room

    def best(self, start: SwarmDraft, count: int) -> list[ScoredDraft]:
        """Return the best layouts with the leader in different places, or else aimed differently."""
        if not count:
            return []
        leaders = self._leaders(start)
        values = self._values(leaders).total.sum(axis=1)
        values[~self._room.holds(leaders.places)] = -np.inf
        shortlist: list[SwarmDraft] = []
        for index in np.argsort(-values, kind="stable"):
            draft = replace(start, places=leaders.places[index], boresights=leaders.boresights[index])
            if not any(self._are_alike(draft, other) for other in shortlist):
                shortlist.append(draft)
            if len(shortlist) == 2 * count:
                break
        return best_of(
            (self._landscape.score(self._with_best_followers(draft)) for draft in shortlist), count
        )

    def beside_followers(self, start: SwarmDraft, count: int) -> list[ScoredDraft]:
        """Return the best drafts with the leader close to one follower, whose link outdoes all others."""
        if not (count and self._room.radii[0]):
            return []
        nearest = 1.5 * self._room.separation
        distances = np.geomspace(nearest, max(nearest, self._room.scale / 4), _DISTANCES)
        scored = []
        problem = self._brief.problem
        for who in range(problem.count):
            placed = self._best_as_a_pair(start, who, nearest)
            drafts = (self._best_on_a_ring(placed, who, distance) for distance in distances)
            [beside] = best_of(map(self._with_best_round, drafts))
            if not problem.swarm.limits.arrival_confidence:
                alone = with_senders(problem, beside.draft, np.arange(problem.count) == who)
                [beside] = best_of([beside, self._with_best_round(alone)])
            scored.append(beside)
        return best_of(scored, count)

    def _best_as_a_pair(self, start: SwarmDraft, who: int, distance: float) -> SwarmDraft:
        """Move a follower through its disc with the leader at its side, to where their link is best."""
        uav = 1 + who
        if not self._room.radii[uav]:
            return start
        places = np.tile(start.places, (len(_DISC), 1))
        places[:, uav] = self._room.homes[uav] + self._room.radii[uav] * _DISC
        places[:, 0] = places[:, uav] + distance * np.exp(1j * start.aims[uav])
        pairs = replace(
            start, places=self._room.within_radii(places), boresights=self._facing_the_leader(start)
        )
        arriving, penalty = self._values(pairs)
        return replace(start, places=pairs.places[np.argmax(arriving[:, who] + penalty.sum(axis=1))])

    def _best_on_a_ring(self, start: SwarmDraft, who: int, distance: float) -> SwarmDraft:
        """The leader must still control the other followers from there."""
        places = np.tile(start.places, (len(_AIMS), 1))
        places[:, 0] = start.places[1 + who] + distance * np.exp(1j * _AIMS)
        ring = replace(
            start, places=self._room.within_radii(places), boresights=self._facing_the_leader(start)
        )
        arriving, penalty = self._values(ring)
        best = np.argmax(arriving[:, who] + penalty.sum(axis=1))
        return replace(ring, places=self._room.parted(ring.places[best]))

    def _facing_the_leader(self, start: SwarmDraft) -> np.ndarray:
        if "boresights" not in self._free:
            return start.boresights
        return np.append(start.aims[0], np.full(len(start.places) - 1, np.nan))

    def _with_best_round(self, draft: SwarmDraft) -> ScoredDraft:
        times = [draft.radio_time]
        if "round_time" in self._free:
            shortest, _ = self._brief.radio_time_bounds
            times += [np.array([shortest * factor]) for factor in _SHORT_ROUNDS]
        drafts = (replace(draft, radio_time=time, uplink_share=np.array([0.55])) for time in times)
        return best_of(map(self._landscape.score, drafts))[0]

    def _are_alike(self, one: SwarmDraft, other: SwarmDraft) -> bool:
        is_near = abs(one.places[0] - other.places[0]) < self._room.scale / 4
        return bool(is_near and np.cos(one.aims[0] - other.aims[0]) > np.cos(0.8))

    def _leaders(self, start: SwarmDraft) -> SwarmDraft:
        aims = np.append(start.aims[0], _AIMS) if "boresights" in self._free else start.boresights[:1]
        spots = self._leader_spots(start, side=int(np.sqrt(_LEADERS / len(aims))))
        places = np.tile(start.places, (len(spots) * len(aims), 1))
        places[:, 0] = spots.repeat(len(aims))
        boresights = np.tile(start.boresights, (len(places), 1))
        boresights[:, 0] = np.tile(aims, len(spots))
        if "boresights" in self._free:
            boresights[:, 1:] = np.nan
        return replace(start, places=self._room.within_radii(places), boresights=boresights)

    def _leader_spots(self, start: SwarmDraft, side: int) -> np.ndarray:
        """Return its own spot, the followers' centre, and a grid over what it can reach of the swarm."""
        room = self._room
        if not room.radii[0]:
            return start.places[:1]

        def across(coordinates: np.ndarray, home: float) -> np.ndarray:
            ends = [coordinates.min() - room.scale / 3, coordinates.max() + room.scale / 3]
            low, high = np.clip(ends, home - room.radii[0], home + room.radii[0])
            return np.linspace(low, high, side)

        xs = across(start.places.real, room.homes[0].real)
        ys = across(start.places.imag, room.homes[0].imag)
        return np.concatenate([[start.places[0], start.places[1:].mean()], (xs[:, None] + 1j * ys).ravel()])

    def _with_best_followers(self, draft: SwarmDraft) -> SwarmDraft:
        if "followers.position" in self._free:
            spots = self._room.homes + self._room.radii * _DISC[:, None]
            places = self._best_options(spots, draft.places, lambda tried: replace(draft, places=tried))
            draft = replace(draft, places=places)
        draft = replace(draft, places=self._room.parted(draft.places))
        if "boresights" in self._free:
            aims = draft.aims + np.append(_AIMS, [-0.25, 0.25])[:, None]
            boresights = self._best_options(aims, draft.aims, lambda tried: replace(draft, boresights=tried))
            draft = replace(draft, boresights=boresights)
        return draft

    def _best_options(
        self, options: np.ndarray, current: np.ndarray, drafts: Callable[[np.ndarray], SwarmDraft]
    ) -> np.ndarray:
        """Return each follower's best option [option, uav]. The leader keeps its own."""
        options = np.vstack([current, options])
        options[:, 0] = current[0]
        best = np.append(0, self._values(drafts(options)).total.argmax(axis=0))
        return options[best, np.arange(len(current))]

    def _values(self, drafts: SwarmDraft) -> _Values:
        knobs = np.array(Knobs.of(drafts))
        _, count, followers = knobs.shape
        parts = np.array_split(knobs, min(count, 1 + count * followers // _LINKS_AT_ONCE), axis=1)
        chances = [self._channel.chances(Knobs(*part)) for part in parts]
        joint = self._channel.likelihood @ np.concatenate([part.joint for part in chances])
        margins = control_margins(self._brief, np.concatenate([part.control for part in chances]))
        missing = np.minimum(margins, 0)
        if self._brief.problem.swarm.limits.arrival_confidence:
            missing += np.minimum(arrival_margins(self._brief, joint), 0)
        return _Values(joint * self._brief.problem.sample_shares, _PENALTY_WEIGHT * missing)
