"""The search for a goal on random swarms: against guesses, and against itself with less freedom."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest

from airfed.swarm.assessment import assess
from airfed.swarm.goals.brief import Brief
from airfed.swarm.goals.chances import Knobs, QuickChannel
from airfed.swarm.goals.draft import SwarmDraft
from airfed.swarm.goals.solver import solve
from airfed.swarm.outcome import Learning, foresee, mean_airtime
from airfed.swarm.problem import Allocation, Problem
from airfed.swarm.settings import Swarm
from airfed.theory.least_squares import LeastSquares
from airfed.training.task import Descent, Task

FREE = ("round_time", "leader.position", "boresights", "followers.position")
GOALS = ("time", "energy", "error-floor", "arrivals")


def log_uniform(rng, low, high):
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def random_swarm(rng, count):
    def place(nearest, farthest):
        spot = log_uniform(rng, nearest, farthest) * np.exp(1j * (np.pi + rng.uniform(-0.8, 0.8)))
        return [spot.real, spot.imag]

    def interferers():
        return [
            {"position": place(150, 400), "boresight": f"{rng.uniform(-1, 1)} rad", "power": "0.5 W"}
            for _ in range(rng.integers(2))
        ]

    followers = [
        {
            "position": place(30, 110),
            "radius": f"{rng.uniform(2, 15)} m",
            "interferers": interferers(),
            "control_delay": f"{rng.uniform(150, 400)} ms",
        }
        for _ in range(count)
    ]
    caps = [{}, {"total_power": "1 W"}, {"total_uplink_bandwidth": f"{count} MHz"}][rng.integers(3)]
    return {
        "followers": followers,
        "downlink_interferers": interferers(),
        "packet": "10 kB",
        "round_time": "0.1 s",
        "reference_gain": "0 dB",
        # Computing takes some 10 ms.
        "processor": {"clock": "100 kHz"},
        "noise_density": f"{rng.uniform(-132, -118)} dBm/Hz",
        "rician_factor": float(rng.choice([0, 2, 8])),
        "jitter_variance": float(rng.choice([0, 0.003, 0.02])),
        # On the light airframe, the radio takes most of the battery.
        "airframe": {"mass": str(rng.choice(["50 g", "1.5 kg"])), "blade_power": "0 W"},
        "limits": {
            "separation": f"{rng.uniform(1, 4)} m",
            "energy": f"{log_uniform(rng, 200, 10_000)} J",
            **caps,
        },
    }


def random_task(rng, count):
    """Return a regression in which each follower's data have their own spread and their own solution."""
    samples = rng.integers(10, 60, count)
    inputs = [rng.normal(size=(size, 3)) * rng.uniform(0.5, 1.3, 3) for size in samples]
    targets = [x @ (1 + 0.05 * rng.normal(size=3)) + 0.1 * rng.normal(size=len(x)) for x in inputs]
    problem = LeastSquares(np.vstack(inputs), np.concatenate(targets))
    shares = np.split(np.arange(samples.sum()), samples.cumsum()[:-1])
    descent = Descent(problem, shares, rng.choice([0.3, 1]) / problem.curvature[1], 1)
    sizes = tuple(samples.tolist())
    target = problem.initial_loss * log_uniform(rng, 1e-3, 1e-2)
    return Task(sizes, sizes, 3, 3, rounds=20, target_gap=target, descent=descent)


def random_brief(rng, goal, *, predicted=True, most_followers=4):
    count = int(rng.integers(2, most_followers + 1))
    table = random_swarm(rng, count)
    task = random_task(rng, count)
    if not predicted:
        task = replace(task, descent=None, target_gap=None)
    aggregation = str(rng.choice(["renormalised", "renormalised", "unbiased", "unnormalised"]))
    return table, Brief(Problem.of(Swarm(**table), task), Learning.of(task, aggregation), goal)


def guess(table, free, rng):
    """Return a random swarm and allocation within the freedom of a design, and within the total caps."""
    count = len(table["followers"])

    def within(radius):
        step = radius * math.sqrt(rng.random()) * np.exp(2j * np.pi * rng.random())
        return np.array([step.real, step.imag])

    leader = {}
    followers = [dict(follower) for follower in table["followers"]]
    if "followers.position" in free:
        for follower in followers:
            follower["position"] = (follower["position"] + within(float(follower["radius"][:-2]))).tolist()
    if "leader.position" in free:
        leader["position"] = (followers[rng.integers(count)]["position"] + within(30)).tolist()
    if "boresights" in free:
        leader["boresight"] = f"{rng.uniform(-np.pi, np.pi)} rad"
    round_time = log_uniform(rng, 0.03, 0.3) if "round_time" in free else 0.1
    swarm = Swarm(**table | {"leader": leader, "followers": followers, "round_time": f"{round_time} s"})

    powers = 0.5 * np.where(rng.random(count + 1) < 0.7, 1, rng.random(count + 1) ** 3)
    powers *= min(1, (swarm.limits.total_power or np.inf) / powers.sum())
    shares = rng.dirichlet([3] * count) if swarm.limits.total_uplink_bandwidth else np.full(count, 1 / count)
    bands = 1e6 * count * shares
    return swarm, Allocation(tuple(powers[1:]), powers[0], rng.uniform(0.2, 0.9), 20.0, tuple(bands))


def draft_of(brief, swarm, allocation):
    return SwarmDraft.of(replace(brief.problem, swarm=swarm), allocation)


def between(one, other, closeness, free):
    mixed = {
        name: getattr(one, name) + closeness * (getattr(other, name) - getattr(one, name))
        for name in ("radio_time", "uplink_share", "powers", "bandwidths", "places")
    }
    turns = np.angle(np.exp(1j * (other.aims - one.aims)))
    return SwarmDraft(
        **mixed, boresights=one.aims + closeness * turns if "boresights" in free else one.boresights
    )


def cost(goal, outcome):
    if goal == "arrivals":
        return -outcome.checked.objective
    if outcome.prediction is None:
        return -(outcome.samples_per_second if goal == "time" else outcome.samples_per_joule)
    return {"time": outcome.time, "energy": outcome.energy, "error-floor": outcome.floor}[goal]


CASES = [
    ("time", True, ("round_time", "leader.position")),
    ("time", True, ("round_time", "followers.position")),
    ("energy", True, ("round_time", "boresights")),
    ("energy", True, ("followers.position",)),
    ("error-floor", True, ("leader.position", "boresights")),
    ("arrivals", True, ("leader.position", "followers.position")),
    ("time", False, ("round_time", "leader.position", "boresights")),
    ("energy", False, ("round_time",)),
]
GUESSES = 32


@pytest.mark.parametrize(("seed", "case"), list(enumerate(CASES)), ids=str)
def test_no_feasible_guess_and_no_smaller_freedom_beats_the_design(seed, case):
    goal, predicted, free = case
    rng = np.random.default_rng(seed)
    table, brief = random_brief(rng, goal, predicted=predicted, most_followers=3)
    verdict = solve(brief, frozenset(free)).verdict
    best = verdict.outcomes[0]
    assert not list(best.violations())
    lowest = cost(goal, best)

    rivals = []
    # Most guesses are poor, so some are drawn towards the design.
    for closeness in np.resize([0, 0, 0.7, 0.95], GUESSES):
        draft = between(draft_of(brief, *guess(table, free, rng)), verdict.draft, closeness, free)
        checked = assess(draft.applied_to(brief.problem), draft.allocation(brief.problem.swarm))
        if checked.arrivals.nobody > 0.98:
            # Hopeless, and the predictor would follow it for seconds.
            continue
        outcome = foresee(checked, brief.learning, brief.battery_rule)
        if not list(outcome.violations()):
            rivals.append(cost(goal, outcome))
    assert len(rivals) >= 5
    assert lowest <= min(rivals) + 2e-3 * abs(lowest)

    for size in range(len(free)):
        for fewer in itertools.combinations(free, size):
            bound = solve(brief, frozenset(fewer)).verdict
            assert bound.violations or lowest <= cost(goal, bound.outcomes[0])

    given = brief.problem.swarm
    chosen = best.checked.problem.swarm
    assert "round_time" in free or chosen.round_time == given.round_time
    assert "leader.position" in free or chosen.leader.position == given.leader.position
    assert "boresights" in free or all(uav.boresight is None for uav in chosen.uavs)
    for before, after in zip(given.followers, chosen.followers, strict=True):
        assert math.dist(before.position, after.position) <= before.radius * ("followers.position" in free)
    for one, other in itertools.combinations(chosen.uavs, 2):
        assert math.dist(one.position, other.position) >= given.limits.separation


@pytest.mark.parametrize("seed", range(6))
def test_the_quick_chances_are_near_the_exact_ones(seed):
    rng = np.random.default_rng(100 + seed)
    table, brief = random_brief(rng, "time")
    extra = [{}, {"antenna_steps": 3}, {"jitter_variance": 1.5}][seed % 3]
    # Just inside the edge of an interferer's lobe, the quick gain is too high on purpose.
    swarm, allocation = guess(table | extra, ("round_time", "boresights"), rng)
    problem = replace(brief.problem, swarm=swarm)
    channel = QuickChannel(problem, counts_airtime=True, counts_rare_losses=True)
    joint, control, airtime = channel.chances(Knobs.of(SwarmDraft.of(problem, allocation)))

    exact = assess(problem, allocation).success
    assert channel.likelihood @ joint[0] == pytest.approx(exact.joint, abs=0.01)
    assert control[0] == pytest.approx(exact.control, abs=0.01)
    slot = allocation.uplink_share * problem.radio_time
    uplinks = enumerate(zip(allocation.powers, allocation.bandwidths, strict=True))
    shares = [mean_airtime(problem, who, power, band, slot) / slot for who, (power, band) in uplinks]
    assert airtime[0] == pytest.approx(shares, abs=0.05)
