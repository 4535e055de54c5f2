"""The default solver against guesses, under every mix of limits."""

import functools
import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import brentq

import airfed
from airfed.engine.jobs import prepare
from airfed.papers import bundled
from airfed.swarm.allocations import Optimal
from airfed.swarm.assessment import assess
from airfed.swarm.problem import Allocation, Convergence, Problem
from airfed.swarm.quadrature import ROUGH, FollowerLinks
from airfed.swarm.search import pack
from airfed.swarm.settings import Limits, Swarm
from airfed.swarm.violations import violations

LIMITS = ("power", "band", "battery", "control")
MIXES = [mix for size in range(len(LIMITS) + 1) for mix in itertools.combinations(LIMITS, size)]
NO_LIMITS = Limits(energy="1e15 J", control_confidence=1e-12, arrival_confidence=0)
GUESSES = 120
CHECKED_GUESSES = 2


def log_uniform(rng, low, high):
    return math.exp(rng.uniform(math.log(low), math.log(high)))


@functools.cache
def bundled_problem():
    return prepare(bundled.points("swarm-paper", {"link.allocation": "even-split"})[0]).plan.link.problem


def random_problem(rng, most_followers=5):
    """Return a swarm whose links are neither sure nor hopeless, held back by noise or by interference."""

    def place(nearest, farthest):
        distance = log_uniform(rng, nearest, farthest)
        angle = np.pi + rng.uniform(-0.8, 0.8)
        return [distance * math.cos(angle), distance * math.sin(angle)]

    def interferers():
        return [
            {"position": place(150, 500), "boresight": f"{rng.uniform(-1, 1)} rad", "power": "0.5 W"}
            for _ in range(rng.integers(3))
        ]

    count = int(rng.integers(2, most_followers + 1))
    followers = [
        {"position": place(20, 120), "interferers": interferers(), "control_delay": f"{delay} ms"}
        for delay in rng.uniform(30, 90, count)
    ]
    # With little fading, a link's chance falls like a cliff. Together with jitter, that is slow to integrate.
    rician_factor, jitter_variance = rng.choice(
        [(0, 0.02), (5, 0.002), (5, 0), (30, 0), (300, 0), (2_000, 0)]
    )
    swarm = Swarm(
        followers=followers,
        downlink_interferers=interferers(),
        downlink_bandwidth=f"{log_uniform(rng, 0.5, 8)} MHz",
        uplink_bandwidth=f"{log_uniform(rng, 0.2, 2)} MHz",
        noise_density=f"{rng.uniform(-110, -82)} dBm/Hz",
        rician_factor=float(rician_factor),
        jitter_variance=float(jitter_variance),
        reference_gain="0 dB",
        round_time="0.1 s",
        # On the light airframe, the radio takes most of the battery.
        airframe={"mass": rng.choice(["20 g", "1.5 kg"]), "drag_area": "0 m^2", "blade_power": "0 W"},
    )
    convergence = Convergence(condition=0.05, reduction=0.01) if rng.random() < 0.6 else None
    samples = tuple(rng.integers(10, 200, count).tolist())
    return Problem(swarm, samples, 8e4, (1e-4,) * (count + 1), 60, convergence)


def limited(problem, **limits):
    limits = problem.swarm.limits.model_copy(update=limits)
    return replace(problem, swarm=problem.swarm.model_copy(update={"limits": limits}))


def guess(problem, rng):
    """Return an allocation within the total caps. Every other one serves only some of the followers."""
    swarm = problem.swarm
    served = np.ones(problem.count, bool)
    if rng.random() < 0.5:
        served = rng.permutation(problem.count) < rng.integers(1, problem.count)

    def parts():
        weights = np.where(served, rng.gamma(4, size=problem.count), 1e-9)
        return weights / weights.sum()

    cap = swarm.limits.total_power or math.inf
    leader_power = min(swarm.max_power, 0.99 * cap) * min(1, rng.uniform(0.05, 1.3))
    powers = np.minimum(parts() * (cap - leader_power), swarm.max_power * min(1, rng.uniform(0.05, 2)))
    band = swarm.limits.total_uplink_bandwidth
    bands = tuple((band * parts()).tolist()) if band else problem.even_bandwidths
    share = rng.uniform(0.02, 0.99)
    return Allocation(tuple(powers.tolist()), leader_power, share, swarm.airframe.best_speed(), bands)


class Screen:
    """A quick and rough opinion of an allocation, so that only promising ones get the exact check."""

    def __init__(self, problem):
        self.problem = problem
        self.links = [FollowerLinks(problem.channel, who, ROUGH) for who in range(problem.count)]

    def chances(self, at):
        return [
            links.mean(
                self.problem.uplink_in_time(links, at.uplink_share, power, band)
                * self.problem.downlink_in_time(links, at.uplink_share, at.leader_power)
            )
            for links, power, band in zip(self.links, at.powers, at.bandwidths, strict=True)
        ]

    def objective(self, at):
        return float(np.dot(self.chances(at), self.problem.samples))

    def least_chance(self, at):
        return min(self.chances(at))

    def seems_feasible(self, at, limits):
        rounds = self.problem.planned_rounds(self.objective(at))
        lasts = rounds * self.problem.round_energy(at, math.inf).max() <= limits.energy
        return lasts and all(
            self.problem.control_success(links, at.leader_power, who) >= limits.control_confidence
            for who, links in enumerate(self.links)
        )


def contest(problem, mix, rng, guesses=GUESSES):
    """Return the problem under a mix of limits, and the best feasible guesses with their exact checks.

    The battery and the control limit are set to what one good guess just meets, so they leave little room.
    """
    problem = limited(problem, **dict(NO_LIMITS))
    if "power" in mix:
        problem = limited(problem, total_power=log_uniform(rng, 0.3, 0.4 * (problem.count + 1)))
    if "band" in mix:
        problem = limited(problem, total_uplink_bandwidth=log_uniform(rng, 3e5, 4e6))
    screen = Screen(problem)
    ranked = sorted((guess(problem, rng) for _ in range(guesses)), key=screen.objective, reverse=True)
    shortlist = ranked[: guesses // 10]
    witness = assess(problem, shortlist[rng.integers(len(shortlist))])
    if "battery" in mix:
        witness = assess(problem, min(shortlist, key=lambda one: problem.round_energy(one, math.inf).max()))
        problem = limited(problem, energy=min(1e15, witness.energy.max() * (1 + 1e-6)))
    if "control" in mix:
        witness_control = witness.success.control.min()
        problem = limited(problem, control_confidence=witness_control * (1 - 1e-5))
    promising = (one for one in ranked if screen.seems_feasible(one, problem.swarm.limits))
    finalists = [witness.allocation, *itertools.islice(promising, CHECKED_GUESSES)]
    checked = [assess(problem, one) for one in finalists]
    return problem, [one for one in checked if not violations(one)]


@pytest.mark.parametrize("swarm", ["bundled", 2])
@pytest.mark.parametrize("mix", MIXES, ids=lambda mix: "+".join(mix) or "none")
def test_no_feasible_guess_beats_the_solver_or_is_called_impossible(mix, swarm):
    rng = np.random.default_rng([MIXES.index(mix), 0 if swarm == "bundled" else swarm])
    rivals = []
    # A swarm in which no guess gets a packet through would test nothing.
    while not any(rival.objective > 1 for rival in rivals):
        problem, rivals = contest(bundled_problem() if swarm == "bundled" else random_problem(rng), mix, rng)

    best = assess(problem, Optimal().allocate(problem, seed=0).allocation)

    assert not violations(best)
    assert best.objective >= 0.999 * max(rival.objective for rival in rivals)


@pytest.mark.parametrize("swarm", ["bundled", 4])
@pytest.mark.parametrize("mix", MIXES[:3] + MIXES[5:6], ids=lambda mix: "+".join(mix) or "none")
def test_the_solver_hears_every_follower_as_often_as_any_guess_does(mix, swarm):
    rng = np.random.default_rng([MIXES.index(mix), 0 if swarm == "bundled" else swarm])
    least = 0
    while not 0.02 < least < 0.95:
        problem, _ = contest(bundled_problem() if swarm == "bundled" else random_problem(rng), mix, rng, 10)
        screen = Screen(problem)
        fairest = assess(problem, max((guess(problem, rng) for _ in range(60)), key=screen.least_chance))
        least = 0.995 * fairest.success.joint.min()
    problem = limited(problem, arrival_confidence=least)

    best = assess(problem, Optimal().allocate(problem, seed=0).allocation)

    assert not violations(best) and best.success.joint.min() >= least
    assert best.objective >= 0.999 * fairest.objective


def test_a_narrow_band_goes_to_few_followers_and_the_random_rivals_follow():
    band = {"link.limits.total_uplink_bandwidth": "1 MHz"}
    by_hand = {"kind": "fixed", "powers": ["0.5 W"], "leader_power": "0.5 W", "uplink_share": 0.8}
    by_hand |= {"speed": "20 m/s", "bandwidths": ["450 kHz", "549 kHz", "1 Hz", "1 Hz", "1 Hz"]}
    kinds = [by_hand, "optimal", "random-schedule", "random-power"]

    mine, best, *rivals = airfed.design("swarm-paper", band | {"sweep.link.allocation": kinds})

    assert mine["feasible"] and best["feasible"]
    assert best["objective"] > mine["objective"]
    for rival in rivals:
        assert rival["allocation"]["uplink_bandwidths_hz"] == best["allocation"]["uplink_bandwidths_hz"]


def test_without_caps_a_narrow_window_between_the_two_deadlines_is_found():
    """Against noise alone and with hardly any fading, the uplink needs β > 0.64 and the downlink β < 0.66."""
    signal = 0.5 * 50**-2.5

    def band_for(seconds):
        return brentq(lambda band: band * seconds * math.log2(1 + signal / (1e-14 * band)) - 8e4, 1e3, 1e8)

    swarm = Swarm(
        followers=[{"position": [-50, 0]}],
        uplink_bandwidth=f"{band_for(0.064)} Hz",
        downlink_bandwidth=f"{band_for(0.034)} Hz",
        noise_density="1e-14 W/Hz",
        reference_gain="0 dB",
        round_time="0.1 s",
        rician_factor=2_000,
        jitter_variance=0,
    )
    problem = Problem(swarm, (100,), 8e4, (0, 0), 60, Convergence(condition=0.05, reduction=0.01))

    answer = Optimal().allocate(problem, seed=0)

    best = assess(problem, answer.allocation)
    assert not violations(best)
    assert 0.64 < best.allocation.uplink_share < 0.66 and best.objective > 99


@pytest.mark.parametrize("seed", range(5))
def test_the_knapsack_finds_the_best_of_all_choices(seed):
    rng = np.random.default_rng(seed)
    values = rng.random((4, 5)).cumsum(axis=1) ** 2
    costs = np.array([0, 2, 3, 7, 12])
    choices = np.array(list(itertools.product(range(5), repeat=4)))
    affordable = choices[costs[choices].sum(axis=1) <= 11]

    chosen = pack(values, costs, 11)

    assert chosen.tolist() == affordable[values[range(4), affordable].sum(axis=1).argmax()].tolist()
