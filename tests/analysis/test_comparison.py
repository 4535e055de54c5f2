"""Paired tests, held to SciPy and to their nominal rate of false alarms."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import RARE, invented, run_classes

import airfed
from airfed.analysis.paired import Paired, paired_test, with_holm

CASES = {"Plain": {}, "Broadband": {"link.kind": "broadband"}, "Error-free": {"link": "ideal"}}
POWERS = ["-30 dBm", "-20 dBm"]


@pytest.mark.parametrize("metric", ["test_accuracy", "test_loss"])
def test_compare_equals_scipys_paired_test_at_each_point(cli_json, metric):
    sweep = {"link.max_power": POWERS, "seed": [3, 0, 2, 1]}
    finals = run_classes({"cases": CASES, "sweep": sweep}).summary()
    finals = finals.set_index(["case", "link.max_power", "seed"]).sort_index()[metric]

    rows = cli_json("compare", "out", "--baseline=Plain", f"--metric={metric}")

    assert [(row["case"], row["point"]) for row in rows] == [
        (case, {"link.max_power": power}) for case in ("Broadband", "Error-free") for power in POWERS
    ]
    for row in rows:
        own, plain = (finals[case, row["point"]["link.max_power"]] for case in (row["case"], "Plain"))
        test = stats.ttest_rel(own, plain)
        expected = (4, (own - plain).mean(), *test.confidence_interval(), test.pvalue)
        assert [row[key] for key in ("seeds", "difference", "low", "high", "p")] == pytest.approx(expected)
    smallest = min(rows, key=lambda row: row["p"])
    assert smallest["p_adjusted"] == pytest.approx(4 * smallest["p"])


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8), st.floats(0.001, 0.5))
def test_the_adjusted_values_reject_what_holms_steps_reject(values, level):
    rejected = set()
    for rank, number in enumerate(np.argsort(values)):
        if values[number] * (len(values) - rank) > level:
            break
        rejected.add(number)

    *adjusted, untested = with_holm([*(Paired(p=p) for p in values), Paired()])

    assert {number for number, one in enumerate(adjusted) if one.p_adjusted <= level} == rejected
    assert math.isnan(untested.p_adjusted)


def test_false_alarms_on_like_cases_stay_at_their_nominal_rate():
    """The count of alarms is binomial. Each seed has a level of its own, which only pairing removes."""
    generator, trials = np.random.default_rng(0), 5_000
    single = family = 0

    for _ in range(trials):
        finals = generator.normal(0.8, 0.05, 5) + generator.normal(0, 0.005, (4, 5))
        baseline, *others = (dict(enumerate(row)) for row in finals)
        tests = with_holm([paired_test(other, baseline) for other in others])
        single += tests[0].p < 0.05
        family += any(test.is_significant for test in tests)

    assert stats.binomtest(single, trials, 0.05).pvalue > RARE
    assert stats.binomtest(family, trials, 0.05, alternative="greater").pvalue > RARE


def test_every_comparison_shows_the_energy_and_the_peak_power():
    cases = {"Slack": {}, "Tight": {"link.kind": "tight-scaling"}, "Free": {"link": "ideal"}}
    results = run_classes({"cases": cases, "sweep.seed": [0, 1]})

    tight, free = results.compare("Slack").to_dict("records")

    energies = results.metrics().groupby("case")["energy_j"].sum() / 2
    assert [tight["energy_j"], tight["baseline_energy_j"]] == pytest.approx(
        list(energies[["Tight", "Slack"]])
    )
    assert tight["baseline_peak_power_w"] < tight["peak_power_w"] == pytest.approx(1e-5)
    assert math.isnan(free["energy_j"])
    assert results.compare(as_text=True)["Peak (dBm)"].tolist()[1:] == ["-20.0", "-"]
    assert "Energy (J) & Peak (dBm)" in results.latex()


def test_equal_cases_are_not_told_apart():
    results = run_classes({"cases": {"A": {}, "B": {}}, "sweep.seed": [0, 1, 2]})

    row = results.compare("A").iloc[0]

    assert (row["difference"], row["p"]) == (0, 1)
    assert "cannot be told" in results.verdict("A")


def test_a_diverged_seed_counts_as_an_accuracy_of_zero():
    results = invented({"Safe": [0.8, 0.8, 0.8], "Risky": [0.9, 0.9, "diverged"]})

    with pytest.warns(airfed.AirfedWarning, match="accuracy of 0"):
        row = results.compare("Safe").iloc[0]

    assert (row["seeds"], row["diverged"], row["difference"]) == (3, 1, pytest.approx(-0.2))
    assert list(results.compare("Safe", as_text=True)["Rank"]) == ["1", "2"]
    assert "1 of the runs diverged" in results.verdict()


def test_a_diverged_seed_counts_as_twice_the_worst_loss():
    results = invented({"Safe": [1.0, 3.0], "Risky": [0.5, "diverged"]}, "test_loss")

    assert results.compare("Safe")["difference"][0] == pytest.approx((-0.5 + 3) / 2)


def test_no_survivor_stands_for_its_case_where_the_better_side_is_not_known():
    results = invented({"Safe": [1.0, 3.0], "Risky": [5.0, "diverged"]}, "mine")

    assert math.isnan(results.compare("Safe", "mine")["difference"][0])


@pytest.mark.parametrize("status", ["failed", "unfinished"])
def test_a_seed_without_a_result_leaves_its_pair_out(status):
    results = invented({"A": [0.1, 0.5, 0.7], "B": [status, 0.6, 0.9]})

    with pytest.warns(airfed.AirfedWarning, match="rest on the shared seeds"):
        row = results.compare("A").iloc[0]

    assert (row["seeds"], row["difference"]) == (2, pytest.approx(0.15))


def test_a_case_gains_no_rank_by_lacking_the_hard_seeds():
    results = invented({"Base": [0.95, 0.95, 0.5], "Ours": [0.9, 0.91, "failed"]})

    assert list(results.compare("Base", as_text=True)["Rank"]) == ["1", "2"]
    with pytest.warns(airfed.AirfedWarning, match="Not all of the 3 seeds"):
        results.where(status="completed").verdict()


def test_the_sentence_says_the_side_the_size_and_the_evidence():
    # The differences are 1, 2 and 3 points, so t = 2 √3 on two degrees of freedom.
    unsure = invented({"A": [0.5, 0.6, 0.7], "B": [0.51, 0.62, 0.73]})
    sure = invented({"A": [0.5, 0.6, 0.7], "B": [0.4, 0.49, 0.61]})

    assert unsure.verdict() == (
        "The final test accuracy of B cannot be told from that of A: the difference is +2.00 points "
        f"(95% interval -0.48 to 4.48; paired t-test over 3 seeds, p = {1 - (12 / 14) ** 0.5:.3f})."
    )
    assert "B is 10.00 points below that of A (95% interval 7.52 to 12.48;" in sure.verdict()


def test_one_seed_gives_a_difference_and_no_test(cli_json):
    run_classes({"cases": CASES})

    row = cli_json("compare", "out", "--baseline=Plain")[0]

    assert row["difference"] is not None and (row["low"], row["p"], row["p_adjusted"]) == (None,) * 3


@pytest.mark.parametrize(
    ("option", "cause"),
    [("--baseline=plain", 'Did you mean "Plain"'), ("--metric=accuracy", 'Did you mean "test_accuracy"')],
)
def test_a_bad_baseline_or_metric_is_refused(cli, option, cause):
    run_classes({"cases": CASES})

    result = cli("compare", "out", option)

    assert result.exit_code == 2 and cause in result.stderr
