"""ε from μ, against published values and Google's accountant."""

import math

import dp_accounting
import numpy as np
import pytest
from scipy import integrate, stats

from airfed import InputError
from airfed.privacy import epsilon_for, mu_for


@pytest.mark.parametrize(
    ("multipliers", "epsilon"),
    [
        ([5], 0.725522),
        ([20] * 100, 1.993091),
        ([10] * 100, 4.377178),
        ([5] * 100, 9.997256),
        ([2, 4, 8, 16], 2.336287),
    ],
)
def test_the_reference_values(multipliers, epsilon):
    assert epsilon_for(1 / np.array(multipliers), 1e-5) == pytest.approx(epsilon, abs=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_random_rounds_give_the_epsilon_of_the_pld_accountant(seed):
    rng = np.random.default_rng(seed)
    multipliers = np.exp(rng.uniform(np.log(2), np.log(60), rng.integers(1, 12)))
    delta = 10 ** rng.uniform(-8, -3)
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=2e-4)
    for multiplier in multipliers:
        accountant.compose(dp_accounting.GaussianDpEvent(multiplier))

    assert epsilon_for(1 / multipliers, delta) == pytest.approx(accountant.get_epsilon(delta), abs=1e-5)


@pytest.mark.parametrize("mu", [0.01, 0.3, 3])
def test_delta_is_the_excess_of_one_density_over_the_other(mu):
    epsilon = epsilon_for(mu, 1e-4)

    def excess(x):
        return max(0, stats.norm.pdf(x, mu) - math.exp(epsilon) * stats.norm.pdf(x))

    assert integrate.quad(excess, 0, 20, points=[epsilon / mu + mu / 2])[0] == pytest.approx(1e-4, rel=1e-5)


@pytest.mark.parametrize("epsilon", [1e-3, 0.5, 8, 1e3, 1e9])
@pytest.mark.parametrize("delta", [1e-12, 1e-5, 0.5])
def test_mu_and_epsilon_are_inverses(epsilon, delta):
    assert epsilon_for(mu_for(epsilon, delta), delta) == pytest.approx(epsilon, rel=1e-9)


def test_the_ends_neither_overflow_nor_fail():
    assert [epsilon_for(mu) for mu in (0, [], 1e-9, math.inf)] == [0, 0, 0, math.inf]
    assert epsilon_for(1e6) == pytest.approx(1e12 / 2 + 1e6 * stats.norm.isf(1e-5), abs=2)


@pytest.mark.parametrize(
    "call",
    [lambda: epsilon_for(-1), lambda: epsilon_for(math.nan), lambda: epsilon_for(1, 0), lambda: mu_for(0)],
)
def test_impossible_arguments_are_refused(call):
    with pytest.raises(InputError, match="must"):
        call()
