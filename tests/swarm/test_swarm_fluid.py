"""Fluid antennas on the followers, and unbiased aggregation."""

import numpy as np
import pytest
import torch
from scipy import special, stats
from support import RARE

import airfed
from airfed.core.streams import Streams
from airfed.engine.jobs import prepare
from airfed.links.round import Round
from airfed.papers import bundled
from airfed.swarm.channel import Rician
from airfed.swarm.fluid import Antenna, BestPort

EVEN = {"link.allocation": "even-split"}
LEVELS, MEANS = np.array([[0.1, 0.5, 1.5, 4]]), np.array([[0.5, 0.2]])


def plan(**changes):
    return prepare(bundled.points("swarm", EVEN | changes)[0]).plan


@pytest.mark.parametrize("receives", [True, False])
def test_one_port_is_the_papers_fading(receives):
    tabled = BestPort(5, Antenna(ports=1), (0.3, 1, 2), receives).exceeds(LEVELS, MEANS, 0.3)

    np.testing.assert_allclose(tabled, Rician(5).exceeds(LEVELS, MEANS, 0.3), atol=0.003)


@pytest.mark.parametrize("receives", [True, False])
def test_the_best_port_follows_a_plain_simulation(receives):
    rng, places, bearings, draws = np.random.default_rng(0), np.linspace(0, 1, 5), (0.3, 1.0, 2.0), 200_000
    jakes = special.j0(2 * np.pi * np.subtract.outer(places, places))
    powers = []
    for bearing in bearings:
        real, imag = rng.multivariate_normal(np.zeros(5), jakes / 2, (2, draws))
        powers.append(
            np.abs(np.sqrt(2) * np.exp(2j * np.pi * places * np.cos(bearing)) + real + 1j * imag) ** 2 / 3
        )
    heard = 0.5 * powers[1] + 0.2 * powers[2] + 0.3
    best = (powers[0] / (heard if receives else heard[:, :1])).max(axis=1)
    link = BestPort(2, Antenna(ports=5, aperture=1), bearings, receives)

    tabled, drawn = link.exceeds(LEVELS, MEANS, 0.3), link.draw(MEANS.repeat(draws, axis=0), 0.3, rng)

    np.testing.assert_allclose(tabled[0], (best[:, None] >= LEVELS).mean(axis=0), atol=0.007)
    assert stats.ks_2samp(best, drawn).pvalue > RARE


def test_training_arrives_as_often_as_the_design_says_and_ports_help():
    fluid, fixed, rounds = plan(**{"link.antenna.ports": 4}), plan(), 64 * 300

    arrived = [
        fluid.link.aggregate(
            torch.ones(5, 1), torch.full((5,), 0.2), Round(index, Streams(0), np.arange(5))
        ).arrived
        for index in range(rounds)
    ]

    np.testing.assert_allclose(np.mean(arrived, axis=0), fluid.design["success"]["joint"], atol=0.018)
    assert (
        np.array(fluid.design["success"]["joint"]) > np.array(fixed.design["success"]["joint"]) + 0.05
    ).all()


def test_the_solver_designs_for_fluid_antennas():
    [fluid] = airfed.design("swarm", {"link.antenna.ports": 2})

    assert fluid["feasible"] and fluid["objective"] > max(
        340, plan(**{"link.antenna.ports": 2}).design["objective"]
    )


@pytest.mark.parametrize("aggregation", ["unbiased", "renormalised"])
def test_only_unbiased_aggregation_has_the_ideal_mean(aggregation):
    link, weights = plan(**{"link.aggregation": aggregation}).link, torch.tensor([0.1, 0.1, 0.2, 0.2, 0.4])

    shares = [
        link.aggregate(torch.eye(5), weights, Round(n, Streams(0), np.arange(5))).update for n in range(6_400)
    ]

    chances = stats.ttest_1samp(torch.stack(shares).numpy(), weights.numpy()[None]).pvalue
    assert (chances.min() > RARE) == (aggregation == "unbiased")
