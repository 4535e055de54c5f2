import itertools
import json
import math
import tomllib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import CASES, RARE

import airfed
from airfed.swarm.channel import Pattern, Rician
from airfed.swarm.hardware import Airframe
from airfed.swarm.members import ControlGains
from airfed.theory.arrivals import Arrivals

SWARM = CASES / "swarm.toml"
REFERENCE = json.loads((CASES / "swarm.json").read_text())
INDUCED_ONLY = {"drag_area": "0 m^2", "blade_power": "0 W"}


def fixed(allocation):
    return {
        "kind": "fixed",
        "powers": [f"{power} W" for power in allocation["powers_w"]],
        "leader_power": f"{allocation['leader_power_w']} W",
        "uplink_share": allocation["uplink_share"],
        "speed": f"{allocation['speed_mps']} m/s",
    }


@pytest.mark.parametrize("case", REFERENCE["allocations"].values(), ids=REFERENCE["allocations"])
def test_an_allocation_gives_its_reference_probabilities_and_rounds(case):
    sweep = {"link.aggregation": ["renormalised", "unnormalised"], "training.target_gap": case["target_gaps"]}

    designs = airfed.design(SWARM, {"link.allocation": fixed(case["allocation"]), "sweep": sweep})

    for name, expected in case["success"].items():
        np.testing.assert_allclose(designs[0]["success"][name], expected, atol=1e-7)
    assert designs[0]["feasible"] == case["feasible"]
    assert designs[0]["objective"] == pytest.approx(case["objective"], abs=1e-4)
    assert [one["rounds"]["theorem"] for one in designs[:5]] == case["rounds"]["theorem"]
    exact = case["rounds"]["exact"] + case["rounds"]["exact_without_renormalising"]
    assert [one["rounds"]["exact"] for one in designs] == exact


def test_flight_and_computing_cost_their_reference_values():
    [design] = airfed.design(SWARM)

    for speed, power in REFERENCE["flight_power_w"].items():
        assert Airframe(**INDUCED_ONLY).flight_power(float(speed)) == pytest.approx(power, rel=1e-12)
    for who, energy in REFERENCE["compute_energy_j"].items():
        assert design["energy"]["compute_j"][who] == pytest.approx(energy)


def test_drag_and_blades_make_a_speed_best_that_is_not_the_highest():
    draggy, bladed = Airframe(blade_power="0 W"), Airframe(blade_power="80 W")

    assert draggy.best_speed() == pytest.approx(8.76, abs=0.005)
    assert draggy.flight_power(20) == pytest.approx(241, abs=0.5)
    assert bladed.flight_power(20) - draggy.flight_power(20) == pytest.approx(80 * (1 + 3 / 36))


def test_the_control_delays_are_the_reference_values():
    gains = ControlGains(position_gain=1, velocity_gain=2)

    assert gains.razumikhin_delay() == pytest.approx(REFERENCE["control"]["razumikhin_s"], rel=1e-10)
    assert gains.exact_margin() == pytest.approx(REFERENCE["control"]["exact_margin_s"], rel=1e-10)


@given(st.floats(0.1, 10), st.floats(0.1, 10))
def test_at_the_exact_margin_a_root_lies_on_the_imaginary_axis_and_razumikhin_is_safer(a, b):
    gains = ControlGains(position_gain=a, velocity_gain=b)
    s = 1j * np.pi / 2 / gains.exact_margin()

    assert abs(s * s + a + b * s * np.exp(-s * gains.exact_margin())) < 1e-9
    assert 0 < gains.razumikhin_delay() < gains.exact_margin()


def test_the_antenna_patterns():
    angles = np.array([0, 0.5, -0.7, 1.01, 2 * np.pi + 0.5])

    np.testing.assert_allclose(Pattern(0.6).gain(angles), [1, 0.5, np.cos(0.35 * np.pi) ** 2, 0.6, 0.5])
    np.testing.assert_allclose(Pattern(0.6, steps=2).gain(angles - 1e-9), [1, 1, 0.5, 0.6, 1])


@pytest.mark.parametrize("factor", [0, 1, 5, 1000, 2000])
def test_without_interferers_the_series_is_the_rician_tail(factor):
    levels = np.array([[0, 1e-3, 0.5, 0.9, 1, 1.05, 3, 50, 1e12, 1e200]])

    chances = Rician(factor).exceeds(levels, np.zeros((1, 0)), 1.0)

    expected = stats.ncx2.sf(2 * (factor + 1) * np.minimum(levels, 1e3), 2, 2 * factor)
    np.testing.assert_allclose(chances, expected, atol=1e-10)


def sample_from_the_paper(link, allocation, draws, rng):
    """Equations (2) to (5), one follower and one interferer at a time."""

    def gain(source, aim, towards):
        x = math.atan2(towards[1] - source[1], towards[0] - source[0]) - aim
        x = np.abs(np.angle(np.exp(1j * x)))
        steps = link.get("antenna_steps")
        return np.where(
            x <= 1, np.cos(np.pi / 2 * (np.floor(x * steps) / steps if steps else x)) ** 2, 10**-0.2
        )

    def received(power, sender, receiver):
        k = link["rician_factor"]
        fading = np.abs(np.sqrt(k) + rng.normal(size=(draws, 2)) @ [1, 1j] / np.sqrt(2)) ** 2 / (k + 1)
        antennas = gain(*sender, receiver[0]) * gain(*receiver, sender[0])
        return power * fading * math.dist(sender[0], receiver[0]) ** -2.5 * antennas

    def pose(uav, variance=0.0):
        return uav["position"], float(uav["boresight"].split()[0]) - rng.normal(0, variance**0.5, draws)

    def delay(power, sender, receiver, interferers):
        noise = 1e6 * 10 ** (float(link["noise_density"].split()[0]) / 10 - 3)
        noise += sum(received(0.5, pose(one), receiver) for one in interferers)
        return 80e3 / (1e6 * np.log2(1 + 1e-15 + received(power, sender, receiver) / noise))

    leader, share = pose(link["leader"], link["jitter_variance"]), allocation["uplink_share"]
    for follower, power in zip(link["followers"], allocation["powers_w"], strict=True):
        own = pose(follower, link["jitter_variance"])
        up = delay(power, own, leader, follower["interferers"]) <= 0.1 * share
        yield up & (
            delay(allocation["leader_power_w"], leader, own, link["downlink_interferers"])
            <= 0.1 * (1 - share)
        )


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"jitter_variance": 0},
        {"jitter_variance": 2.0},
        {"rician_factor": 0},
        {"rician_factor": 1000, "jitter_variance": 0.002},
        {"antenna_steps": 4},
        {"downlink_interferers": [], "noise_density": "-110 dBm/Hz"}
        | {f"followers.{n}.interferers": [] for n in range(5)},
    ],
    ids=lambda changes: next(iter(changes), "the case"),
)
def test_quadrature_and_the_links_own_draws_agree_with_a_plain_simulation_of_the_paper(changes):
    allocation, draws = REFERENCE["allocations"]["A"]["allocation"], 60_000
    link = tomllib.loads(SWARM.read_text())["link"] | changes
    for follower in link["followers"] if "followers.0.interferers" in changes else ():
        follower["interferers"] = []
    overrides = {f"link.{key}": value for key, value in changes.items()} | {
        "link.allocation": fixed(allocation)
    }

    [run] = airfed.run(SWARM, overrides | {"rounds": 1_500}, progress=False).runs

    simulated = np.array(list(sample_from_the_paper(link, allocation, draws, np.random.default_rng(0))))
    arrivals = np.bincount(np.concatenate([row["arrived"] for row in run.rows]).astype(int), minlength=6)[1:]
    for chance, hits, flown in zip(
        run.design["success"]["joint"], simulated.sum(axis=1), arrivals, strict=True
    ):
        assert stats.binomtest(hits, draws, chance).pvalue > RARE
        assert stats.binomtest(flown, 1_500, chance).pvalue > RARE
    assert (
        stats.binomtest((~simulated.any(axis=0)).sum(), draws, run.design["success"]["nobody"]).pvalue > RARE
    )


@pytest.mark.parametrize(("up", "down"), [(1e-9, 0.5), (0.5, 1e-9)], ids=["uplink", "downlink"])
def test_against_noise_alone_a_rayleigh_link_has_its_exponential_outage(up, down):
    allocation = {"powers_w": [up] * 5, "leader_power_w": down, "uplink_share": 0.5, "speed_mps": 20}
    link = {"allocation": fixed(allocation), "rician_factor": 0, "jitter_variance": 0}
    link |= {"side_lobe_gain": "0 dB", "antenna_steps": 1, "downlink_interferers": []}
    link |= {f"followers.{n}.interferers": [] for n in range(5)}
    overrides = {f"link.{key}": value for key, value in link.items()} | {"rounds": 1_500}

    [run] = airfed.run(SWARM, overrides, progress=False).runs

    places = tomllib.loads(SWARM.read_text())["link"]
    distances = np.array(
        [math.dist(one["position"], places["leader"]["position"]) for one in places["followers"]]
    )
    needed = (2 ** (80e3 / (1e6 * 0.05)) - 1) * 1e6 * 10**-20.4 * distances**2.5
    chances = np.exp(-needed / up - needed / down)
    arrivals = np.bincount(np.concatenate([row["arrived"] for row in run.rows]).astype(int), minlength=6)[1:]
    np.testing.assert_allclose(run.design["success"]["joint"], chances, atol=1e-7)
    for chance, flown in zip(chances, arrivals, strict=True):
        assert stats.binomtest(flown, 1_500, chance).pvalue > RARE


@given(st.lists(st.integers(1, 5_000), min_size=1, max_size=6), st.integers(0, 99))
def test_the_moments_of_renormalised_weights_equal_the_sum_over_all_sets(samples, seed):
    rng, samples = np.random.default_rng(seed), np.array(samples, float)
    arrivals = Arrivals(rng.dirichlet(np.ones(3)), rng.uniform(-0.3, 1.3, (3, len(samples))).clip(0, 1))

    moments = arrivals.renormalised(samples)

    sets = np.array(list(itertools.product([0, 1], repeat=len(samples))))
    chances = (
        np.where(sets[:, None], arrivals.success, 1 - arrivals.success).prod(axis=2) @ arrivals.likelihood
    )
    weights = sets * samples / np.maximum(sets @ samples, 1)[:, None]
    np.testing.assert_allclose(moments.mean, chances @ weights, atol=1e-10)
    np.testing.assert_allclose(moments.product, weights.T * chances @ weights, atol=1e-10)
