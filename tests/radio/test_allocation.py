"""The allocations, against published optima, Lambert's closed form and SciPy's general solver."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special

from airfed import InputError, allocation
from airfed.radio.least_energy import for_least_energy
from airfed.radio.shortest_round import for_shortest_round

N0 = 10**-20.4
THREE = ([1e-10, 1e-11, 1e-12], 0.1, 1e6, [0.3, 0.2, 0.1], 1e6, N0)


def random_demand(seed, devices, **changes):
    rng = np.random.default_rng(seed)
    gains, bits = 10 ** rng.uniform(-14, -8, devices), rng.uniform(1e4, 1e6, devices)
    cycles, clocks = rng.uniform(1e7, 1e9, devices), rng.uniform(5e8, 2e9, devices)
    delays = rng.exponential(0.1, devices) * (rng.random(devices) < 0.3)
    demand = allocation.UplinkDemand(
        gains, np.full(devices, 0.2), bits, cycles, clocks, delays, 1e6, N0, 1e-28
    )
    return replace(demand, **changes)


def test_the_shortest_round_of_three_devices_has_the_known_bands():
    plan = allocation.shortest_round(*THREE)
    gains, power, bits, computing = map(np.array, THREE[:4])
    equal = allocation.UplinkDemand(
        gains, np.full(3, power), np.full(3, bits), 0 * gains, 1 + gains, computing, 1e6, N0
    )

    assert plan.seconds == pytest.approx(0.5395978, abs=5e-8)
    assert plan.bandwidths == pytest.approx([322899.25, 303784.59, 373316.16], abs=0.01)
    assert equal.plan(1e6 / 3).seconds == pytest.approx(0.5796408, abs=5e-8)


@given(st.integers(0, 10**6), st.integers(1, 40), st.floats(3, 9))
def test_all_packets_end_together_on_the_bands_of_lamberts_formula(seed, devices, log_band):
    demand = random_demand(seed, devices, bandwidth=10**log_band)

    plan = for_shortest_round(demand)

    left = plan.seconds - demand.computing
    gamma = N0 * demand.bits * math.log(2) / (left * demand.powers * demand.gains)
    bands = -demand.bits * math.log(2) / (left * (special.lambertw(-gamma * np.exp(-gamma), -1).real + gamma))
    assert plan.bandwidths.sum() == pytest.approx(demand.bandwidth, rel=1e-12)
    assert plan.ends == pytest.approx(plan.seconds, rel=1e-6)
    # SciPy's W loses its digits near the branch point.
    assert plan.bandwidths[gamma < 0.99] == pytest.approx(bands[gamma < 0.99], rel=1e-5)


@pytest.mark.parametrize("gain", [1e-30, 1e-22, 1e-17, 1])
def test_a_device_at_the_limit_of_its_power_gets_the_time_that_it_needs(gain):
    plan = allocation.shortest_round([gain, 1e-10], 0.1, 1e6, [0, 1e3], 1e9, N0)

    alone = 1e6 * math.log(2) / (1e9 * math.log1p(0.1 * gain / (N0 * 1e9)))
    assert plan.seconds == pytest.approx(max(alone, 1e3), rel=1e-5)


@pytest.mark.parametrize(
    ("price", "expected"),
    [
        (0.001, (4.8852233, 0.0511171, 1.1586887, 0.2317377)),
        (0.01, (4.4930327, 0.0535203, 0.8768468, 0.2334190)),
        (0.1, (2.5653840, 0.1338851, 0.3666346, 0.2505802)),
        (1, (1.2469296, 0.5585550, 0.2741194, 0.2716990)),
    ],
)
def test_the_least_energy_is_fedls_stored_optimum(price, expected):
    """The inputs are those of the repository of arXiv 1910.13067."""
    data = np.array([42285183.15, 55696563.57, 44570296.31, 54280258.95, 56162908.65])
    clocks = 1e9 * np.array([1.1531300, 1.7302347, 1.9615170, 1.1753406, 1.2655477])
    noise_over_gain = np.array([5.5545257, 1.7677095, 0.9527686, 0.3752575, 0.1460953])
    cycles, bits = data * [28, 19, 14, 27, 24], 25_000 / math.log(2)

    plan = allocation.least_energy(
        N0 * 1e6 / noise_over_gain, 1, bits, cycles, clocks, 1e6, N0, price, min_clock=3e8, min_power=0.2
    )

    found = plan.computing.max(), plan.compute_energy.sum(), plan.sending.sum(), plan.radio_energy.sum()
    assert found == pytest.approx(expected, abs=2e-7)
    assert (plan.seconds, plan.joules) == pytest.approx((found[0] + found[2], found[1] + found[3]))


@pytest.mark.parametrize("seed", range(4))
def test_a_general_solver_finds_no_less_energy_with_stragglers_and_a_lossy_radio(seed):
    demand = random_demand(seed, 3, circuit_power=0.05, amplifier_efficiency=0.3)

    def cost(shares):
        plan = demand.plan(1e6, shares[:3] * demand.powers, shares[3:] * demand.clocks, in_turns=True)
        return plan.joules + 0.1 * plan.seconds

    ours = for_least_energy(demand, 0.1, 0, 0)
    theirs = optimize.minimize(cost, np.full(6, 0.5), method="Powell", bounds=[(1e-4, 1)] * 6)

    assert (
        ours.joules + 0.1 * ours.seconds <= theirs.fun * (1 + 1e-9) < 1.5 * (ours.joules + 0.1 * ours.seconds)
    )


@given(st.integers(0, 10**6), st.floats(0.3, 3))
def test_under_a_deadline_every_served_device_meets_it_and_no_further_one_could(seed, deadline):
    demand = random_demand(seed, 12, deadline=deadline)

    plan = for_shortest_round(demand)

    assert max(plan.seconds, for_least_energy(demand, 0.01, 0, 0).seconds) <= deadline * (1 + 1e-6)
    for extra in np.flatnonzero(~plan.served):
        rows = plan.served | (np.arange(12) == extra)
        more = demand.gains[rows], 0.2, demand.bits[rows], demand.computing[rows]
        assert allocation.shortest_round(*more, 1e6, N0).seconds > deadline


@given(st.integers(0, 10**6), st.floats(1.001, 3))
def test_where_equal_bands_meet_a_deadline_the_least_energy_serves_all_and_takes_less(seed, slack):
    demand = random_demand(seed, 8)
    equal = demand.plan(1e6 / 8)

    plan = for_least_energy(replace(demand, deadline=slack * equal.seconds), 0.01, 0, 0)

    assert plan.served.all() and plan.seconds <= slack * equal.seconds * (1 + 1e-9)
    assert plan.joules < equal.joules


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (0, [-100, -110, -120], "gains must be finite numbers above zero, in SI units and not in dB"),
        (0, [1e-10, 0, 1e-12], "gains must be"),
        (1, "23 dBm", "powers must be"),
        (2, [1e6, 1e6], r"one for each device. The shapes are: gains \(3,\), powers \(1,\), bits \(2,\)"),
        (3, math.nan, "computing must be finite numbers of zero or more"),
        (4, 0, "bandwidth must be"),
        (5, -174, "noise_density must be"),
    ],
)
def test_an_impossible_budget_names_its_argument(place, value, message):
    with pytest.raises(InputError, match=message):
        allocation.shortest_round(*THREE[:place], value, *THREE[place + 1 :])
