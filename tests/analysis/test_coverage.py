"""Each interval of `compare` and `search` covers a known truth in 95% of simulated experiments, or more.

As a script, with the number of trials as its argument, it prints the lowest coverage of each interval.
"""

import collections
import itertools
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import airfed
from airfed.analysis.comparison import compare
from airfed.analysis.intervals import Domain, student
from airfed.analysis.minima import results_of
from airfed.analysis.series import Series
from airfed.store.records import DataSummary
from airfed.store.searches import Attempt, CaseSearch, SearchRecord, SeedSearch

SEEDS = range(2, 11)
SPREADS = (0.02, 0.3, 1.0, 3.0)
"""The standard deviation between seeds, in steps of the grid."""
TEST_SAMPLES = 50
STEP_DB = 8
POWERS = list(range(-200, 201, STEP_DB))
DOUBLINGS = [2**exponent for exponent in range(41)]


def draw(generator, seeds, spread):
    """Return two cases' true means, anywhere within a step, and their correlated values on each seed."""
    means = generator.uniform(0, 1, 2) + np.array([0, 2])
    noise = generator.normal(size=seeds) + generator.normal(size=(2, seeds))
    return means, means[:, None] + spread * noise / np.sqrt(2)


def compared(finals, metric):
    series = []
    for case, values in zip("AB", finals, strict=True):
        runs = []
        for seed, value in enumerate(values.tolist()):
            settings = {"seed": seed, "rounds": 1, "link": {"kind": "ideal"}}
            fields = ({}, "completed", 1, settings, settings, [{metric: value}], {}, [], None, None)
            runs.append(airfed.Run(Path(), *fields, case=case, _data=DataSummary(test_samples=TEST_SAMPLES)))
        series.append(Series({}, runs))
    return compare(series, "A", metric).standings[1]


def searched(key, values, steps, costs):
    """`steps` are those of each seed's minimum, and `costs` the energy and the peak power there."""
    contenders = []
    for case, own_steps, own_costs in zip("AB", steps.tolist(), costs.tolist(), strict=True):
        walks = []
        for seed, (step, cost) in enumerate(zip(own_steps, own_costs, strict=True)):
            spent = {"energy_j": cost, "peak_power_w": cost}
            met = Attempt(step=step, run="", status="completed", final=1, met=True, notes=[], **spent)
            walks.append(SeedSearch(seed=seed, attempts=[met]))
        fixed = {"point": {}, "has_setting": True, "bottom": 0, "top": len(values) - 1, "tuned": {}}
        settings = {"ports": 1, "link": {"kind": "over-the-air"}}
        contenders.append(CaseSearch(case=case, walks=walks, trials=[], settings=settings, **fixed))
    fields = {"key": key, "values": values, "metric": "test_accuracy", "baseline": "A"}
    return results_of(SearchRecord.model_construct(contenders=contenders, **fields))[1]


def of_accuracy(generator, seeds, spread):
    means, values = draw(generator, seeds, spread)
    own = compared(np.round(25 + values) / TEST_SAMPLES, "test_accuracy")
    yield "mean", own.final, (25 + means[1]) / TEST_SAMPLES
    yield "difference", own.gap, (means[1] - means[0]) / TEST_SAMPLES


def of_loss(generator, seeds, spread):
    means, values = draw(generator, seeds, spread)
    own = compared(np.exp(values), "test_loss")
    yield "mean", own.final, np.exp(means[1])
    yield "ratio", own.gap, np.exp(means[1] - means[0])


def of_count(generator, seeds, spread):
    means, values = draw(generator, seeds, spread)
    own = compared(np.round(25 + values), "arrivals")
    yield "mean", own.final, 25 + means[1]
    yield "difference", own.gap, means[1] - means[0]


def of_power_search(generator, seeds, spread):
    means, values = draw(generator, seeds, spread)
    steps = np.searchsorted(POWERS, STEP_DB * values)
    # A run spends 20 dB less than its limit, give or take 1 dB.
    spent_dbm = np.take(POWERS, steps) - 20 + generator.normal(size=steps.shape)
    own = searched("link.max_power", [f"{one} dBm" for one in POWERS], steps, 10 ** (spent_dbm / 10 - 3))
    yield "minimum", own.minimum.estimate, STEP_DB * means[1]
    for name in ("energy", "peak"):
        yield name, own.measure(name).estimate, 10 ** ((STEP_DB * means[1] - 20) / 10 - 3)
    for name in ("minimum", "energy", "peak"):
        yield f"{name} gap", own.measure(name).gap, STEP_DB * (means[1] - means[0])


def of_time_search(generator, seeds, spread):
    means, values = draw(generator, seeds, spread)
    steps = np.searchsorted(DOUBLINGS, 2 ** (20 + values))
    own = searched("deadline", [f"{one} s" for one in DOUBLINGS], steps, np.ones(steps.shape))
    yield "minimum", own.minimum.estimate, 2 ** (20 + means[1])
    yield "ratio", own.minimum.gap, 2 ** (means[1] - means[0])


def of_count_search(generator, seeds, spread):
    means, values = draw(generator, seeds, spread)
    listed = list(range(4, 201, 4))
    steps = np.searchsorted(listed, np.round(100 + 4 * values))
    own = searched("ports", listed, steps, np.ones(steps.shape))
    yield "minimum", own.minimum.estimate, 100 + 4 * means[1]
    yield "gap", own.minimum.gap, 4 * (means[1] - means[0])


EXPERIMENTS = [of_accuracy, of_loss, of_count, of_power_search, of_time_search, of_count_search]


def count_hits(experiment, trials):
    """Return how often each interval covered the truth, by its name, the spread and the number of seeds."""
    generator, hits = np.random.default_rng(0), collections.Counter()
    for spread, seeds, _ in itertools.product(SPREADS, SEEDS, range(trials)):
        for name, estimate, truth in experiment(generator, seeds, spread):
            hits[name, spread, seeds] += bool(estimate.low <= truth <= estimate.high)
    return pd.Series(hits).rename_axis(["interval", "spread", "seeds"])


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_each_interval_covers_the_truth_at_its_nominal_rate_or_more(experiment):
    """The misses are at most binomial. With 5% of them, any of the 64 counts fails once in a million."""
    trials = 8

    hits = count_hits(experiment, trials).groupby(["interval", "spread"]).sum()

    assert hits.min() >= stats.binom.ppf(1e-6 / 64, trials * len(SEEDS), 0.95), hits


@pytest.mark.parametrize("seeds", SEEDS)
def test_the_interval_behind_all_covers_the_truth_wherever_it_lies_in_a_step(seeds):
    """Far more trials, of a mean and of a difference. The same law holds for each of the 48 counts."""
    generator, trials = np.random.default_rng(seeds), 10_000
    for spread, truth in itertools.product(SPREADS, (0, 0.25, 0.45, 0.5, 0.55, 0.75)):
        own, other = np.round(generator.normal([[[truth]], [[-truth]]], spread, (2, seeds, trials)))
        for values, half, expected in ((own, 0.5, truth), (own - other, 1, 2 * truth)):
            _, low, high, _ = student(np.array([values, values - half, values + half]), Domain())

            hits = ((low <= expected) & (expected <= high)).sum()
            assert hits >= stats.binom.ppf(1e-6 / 48, trials, 0.95), (spread, truth, half)


if __name__ == "__main__":
    trials = int(sys.argv[1])
    for experiment in EXPERIMENTS:
        coverage = 100 * count_hits(experiment, trials) / trials
        table = coverage.groupby(["interval", "spread"]).mean().unstack()
        table["lowest of any cell"] = coverage.groupby("interval").min()
        print(experiment.__name__, table.round(1), sep="\n", flush=True)
