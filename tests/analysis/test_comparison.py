"""Paired tests, held to SciPy and to their nominal rate of false alarms, and what is not compared."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import CLASSES, RARE, invented, run_classes

import airfed
from airfed.analysis.conditions import limit_of
from airfed.analysis.intervals import Domain, Reading, SampleMean, paired, with_holm
from airfed.analysis.metrics import grid_step
from airfed.extend import RadioLink, Round, Streams
from airfed.report import words
from airfed.schemes.catalogue import LINKS
from airfed.store.records import DataSummary

CASES = {"Plain": {}, "Tight": {"link.kind": "tight-scaling"}, "Error-free": {"link": "ideal"}}
POWERS = ["-30 dBm", "-20 dBm"]

# Many comparisons here are meant to be lopsided.
pytestmark = pytest.mark.filterwarnings("ignore:.*(seeds diverged|not compared with|seeds have no result)")


@pytest.mark.parametrize("metric", ["test_accuracy", "test_loss"])
def test_compare_equals_scipys_paired_test_at_each_point(cli_json, metric):
    sweep = {"link.max_power": POWERS, "seed": [3, 0, 2, 1]}
    finals = run_classes({"cases": CASES, "sweep": sweep}).summary()
    finals = finals.fillna({"link.max_power": "any"})
    finals = finals.set_index(["case", "link.max_power", "seed"]).sort_index()[metric]

    rows = cli_json("compare", "out", "--baseline=Plain", f"--metric={metric}")

    assert [(row["case"], row["point"]) for row in rows] == [
        (case, {"link.max_power": power}) for case in ("Tight", "Error-free") for power in POWERS
    ]
    for row in rows:
        power = row["point"]["link.max_power"]
        own = finals[row["case"], "any" if row["case"] == "Error-free" else power]
        plain = finals["Plain", power]
        if metric == "test_loss":
            test = stats.ttest_rel(np.log(own), np.log(plain))
            keys = ("ratio", "ratio_low", "ratio_high", "p")
            expected = (stats.gmean(own / plain), *np.exp(test.confidence_interval()), test.pvalue)
        else:
            # Each accuracy stands for a cell of one in 120 test samples, so their difference for two.
            law = stats.t(
                3, (own - plain).mean(), math.sqrt(stats.sem(own - plain) ** 2 + (2 / 120) ** 2 / 12)
            )
            keys = ("difference", "low", "high", "p")
            expected = (law.mean(), *law.interval(0.95), 2 * min(law.cdf(0), law.sf(0)))
        assert row["seeds"] == 4 and [row[key] for key in keys] == pytest.approx(expected)
    smallest = min(rows, key=lambda row: row["p"])
    assert smallest["p_adjusted"] == pytest.approx(4 * smallest["p"])


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8), st.floats(0.001, 0.5))
def test_the_adjusted_values_reject_what_holms_steps_reject(values, level):
    rejected = set()
    for rank, number in enumerate(np.argsort(values)):
        if values[number] * (len(values) - rank) > level:
            break
        rejected.add(number)

    *adjusted, untested = with_holm([*(SampleMean(p=p) for p in values), SampleMean()])

    assert {number for number, one in enumerate(adjusted) if one.p_adjusted <= level} == rejected
    assert math.isnan(untested.p_adjusted)


def test_false_alarms_on_like_cases_stay_at_their_nominal_rate():
    """The count of alarms is binomial. Each seed has a level of its own, which only pairing removes."""
    generator, trials = np.random.default_rng(0), 2_000
    single = family = 0

    for _ in range(trials):
        finals = generator.normal(0.8, 0.05, 5) + generator.normal(0, 0.005, (4, 5))
        baseline, *others = (dict(enumerate(map(Reading.on_grid, row))) for row in finals)
        tests = with_holm([paired(other, baseline, Domain()) for other in others])
        single += tests[0].p < 0.05
        family += any(test.is_significant for test in tests)

    assert stats.binomtest(single, trials, 0.05).pvalue > RARE
    assert stats.binomtest(family, trials, 0.05, alternative="greater").pvalue > RARE


def test_every_comparison_shows_the_energy_and_the_peak_power():
    cases = {"Slack": {}, "Tight": {"link.kind": "tight-scaling"}, "Free": {"link": "ideal"}}
    results = run_classes({"cases": cases, "sweep.seed": [0, 1]})

    tight, free = results.compare("Slack").to_dict("records")

    energies = results.metrics().groupby(["case", "seed"])["energy_j"].sum().groupby("case").prod() ** 0.5
    assert [tight["energy_j"], tight["baseline_energy_j"]] == pytest.approx(
        list(energies[["Tight", "Slack"]]), rel=1e-9, abs=0
    )
    assert tight["baseline_peak_power_w"] < tight["peak_power_w"] == pytest.approx(1e-5)
    assert math.isnan(free["energy_j"])
    assert results.compare(as_text=True)["Peak (dBm)"].tolist()[1:] == ["-20.0", "-"]
    assert "Energy (J) & Peak (dBm)" in results.latex()


def test_equal_cases_do_not_differ():
    results = run_classes({"cases": {"A": {}, "B": {}}, "sweep.seed": [0, 1, 2]})

    row = results.compare("A").iloc[0]

    assert (row["difference"], row["p"]) == (0, 1)
    assert "does not differ significantly" in results.verdict("A")


def test_a_diverged_seed_counts_as_chance_accuracy():
    results = invented({"Safe": [0.8, 0.8, 0.8], "Risky": [0.9, 0.9, "diverged"]})

    with pytest.warns(airfed.AirfedWarning, match="chance accuracy, 10%"):
        row = results.compare("Safe").iloc[0]

    assert (row["seeds"], row["diverged"], row["difference"]) == (3, 1, pytest.approx((0.1 + 0.1 - 0.7) / 3))
    assert list(results.compare("Safe", as_text=True)["Rank"]) == ["1", "2"]
    assert "Risky diverged on 1 of 3 seeds. A diverged seed counts as chance" in results.verdict()


@pytest.mark.parametrize("metric", ["test_loss", "energy_j"])
def test_no_number_stands_in_for_a_diverged_loss_or_cost(metric):
    finals = {"Safe": [1.0, 3.0], "Risky": [0.5, "diverged"], "Dead": ["diverged"] * 2, "Poor": [8.0, 6.0]}
    results = invented(finals, metric)

    rows, table = results.compare(metric=metric), results.compare(metric=metric, as_text=True)

    assert rows.filter(regex="difference|low|high|ratio|^p$")[:2].isna().all(axis=None)
    assert (rows["ratio"][2], list(rows["diverged"])) == (pytest.approx(4), [1, 2, 0])
    assert list(table.iloc[1:3, 2]) == ["- (1 of 2 diverged)", "- (2 of 2 diverged)"]
    assert list(table["Rank"]) == ["1", "-", "-", "2"]
    assert list(table["Verdict"][1:3]) == ["diverges more often"] * 2
    assert results.compare("Dead", metric, as_text=True)["Verdict"][1] == "diverges less often"
    assert (
        results.verdict("Dead", metric)
        .splitlines()[1]
        .endswith("that of Dead, since Risky diverged on 1 of 2 seeds and Dead diverged on 2 of 2 seeds.")
    )


def test_no_survivor_stands_for_its_case_where_the_better_side_is_not_known():
    results = invented({"Safe": [1.0, 3.0], "Risky": [5.0, "diverged"]}, "mine")

    assert math.isnan(results.compare("Safe", "mine")["difference"][0])


@pytest.mark.parametrize("status", ["failed", "unfinished"])
def test_a_seed_without_a_result_leaves_its_pair_out(status):
    results = invented({"A": [0.1, 0.5, 0.7], "B": [status, 0.6, 0.9]})

    with pytest.warns(airfed.AirfedWarning, match="use the shared ones"):
        row = results.compare("A").iloc[0]

    assert (row["seeds"], row["difference"]) == (2, pytest.approx(0.15))


def test_a_case_gains_no_rank_by_lacking_the_hard_seeds():
    results = invented({"Base": [0.95, 0.95, 0.5], "Ours": [0.9, 0.91, "failed"]})

    assert list(results.compare("Base", as_text=True)["Rank"]) == ["1", "2"]
    with pytest.warns(airfed.AirfedWarning, match="some of the 3 seeds"):
        results.where(status="completed").verdict()


def test_the_sentence_says_the_side_the_size_and_the_evidence():
    # The differences are 1, 2 and 3 points, so t = 2 √3 on two degrees of freedom.
    unsure = invented({"A": [0.5, 0.6, 0.7], "B": [0.51, 0.62, 0.73]})
    sure = invented({"A": [0.5, 0.6, 0.7], "B": [0.4, 0.49, 0.61]})

    assert unsure.verdict() == (
        "The final test accuracy of B does not differ significantly from that of A: "
        "the difference is +2.00 points "
        f"(95% interval -0.49 to 4.49; paired t-test over 3 seeds, p = {1 - (12 / 14) ** 0.5:.3f})."
    )
    assert "B is 10.00 points below that of A (95% interval 7.51 to 12.49;" in sure.verdict()


@pytest.mark.parametrize("seeds", [2, 5, 50])
def test_one_test_sample_on_every_seed_is_not_significant(seeds):
    finals = {"A": [0.9] * seeds, "B": [0.901] * seeds}

    assert invented(finals, test_samples=1_000).compare()["p"][0] > 0.05
    assert invented(finals, test_samples=1_000_000).compare()["p"][0] < 0.05


@given(st.integers(2, 20_000), st.lists(st.floats(0, 1), max_size=80))
def test_a_grid_that_is_read_from_its_values_is_never_too_fine(size, shares):
    counts = [round(share * size) for share in shares]

    step = grid_step([0, 1, *(count / size for count in counts)])

    assert step >= (1 - 1e-9) * math.gcd(size, *counts) / size


def test_a_run_that_stores_no_size_of_its_test_set_shows_it_in_its_accuracies():
    finals = {"A": [0.901, 0.903], "B": [0.907, 0.909]}

    assert invented(finals, test_samples=0).compare().equals(invented(finals, test_samples=1_000).compare())


@given(
    st.lists(
        st.tuples(st.integers(-30, 30), st.integers(-30, 30) | st.just("diverged")), min_size=2, max_size=6
    ),
    st.sampled_from(["test_loss", "energy_j", "time_s", "peak_power_w", "mine_w"]),
    st.floats(1e-12, 1e12),
)
def test_a_verdict_does_not_depend_on_the_unit(decibels, metric, unit):
    def conclusion(metric, convert):
        cases = [
            [one if one == "diverged" else convert(one) for one in case]
            for case in zip(*decibels, strict=True)
        ]
        results = invented(dict(zip("AB", cases, strict=True)), metric)
        return results.compare(metric=metric).iloc[0], results.compare(metric=metric, as_text=True)

    plain, plain_table = conclusion(metric, lambda level: 10 ** (level / 10))
    scaled, scaled_table = conclusion(metric, lambda level: unit * 10 ** (level / 10))

    keys = ["ratio", "ratio_low", "ratio_high", "p"]
    assert list(scaled[keys]) == pytest.approx(list(plain[keys]), rel=1e-6, abs=1e-9, nan_ok=True)
    assert scaled_table.filter(["Rank", "Verdict"]).equals(plain_table.filter(["Rank", "Verdict"]))


def test_a_power_in_watts_and_in_dbm_gets_one_verdict():
    dbm = dict(zip("AB", np.random.default_rng(0).normal([[-20], [-10]], 5, (2, 5)), strict=True))
    watts = {case: 10 ** (levels / 10 - 3) for case, levels in dbm.items()}

    linear = invented(watts, "mine_w").compare(metric="mine_w").iloc[0]
    levels = invented(dbm, "mine_dbm").compare(metric="mine_dbm").iloc[0]

    assert (10 * math.log10(linear["ratio_low"]), linear["p"]) == pytest.approx((levels["low"], levels["p"]))


def test_a_seed_that_ends_far_worse_does_not_hide_the_difference():
    results = invented({"A": [1.0, 1.1, 0.9, 1.0, 1.2], "B": [1e6, 2e6, 1e7, 1e9, 1e12]}, "test_loss")

    assert results.compare(as_text=True)["Verdict"][1] == "worse"


def test_a_difference_stays_within_its_possible_values():
    row = invented({"A": [0.9, 0.1], "B": [0.1, 0.9]}).compare().iloc[0]

    assert (row["low"], row["high"]) == (-1, 1)


def test_the_aggregation_error_is_a_ratio_of_which_less_is_better():
    errors = {"A": [0.1, 0.2, 0.4], "B": [0.001, 0.0021, 0.0039]}
    results = invented(errors, "aggregation_error")
    in_decibels = invented({case: -10 * np.log10(values) for case, values in errors.items()}, "snr_db")

    row = results.compare(metric="aggregation_error").iloc[0]

    assert row["ratio"] == pytest.approx(stats.gmean(errors["B"]) / stats.gmean(errors["A"]))
    for found, metric in ((results, "aggregation_error"), (in_decibels, "snr_db")):
        table = found.compare(metric=metric, as_text=True)
        assert (list(table["Rank"]), table["Verdict"][1]) == (["2", "1"], "better")
    assert results.plot("aggregation_error").axes[0].get_yscale() == "log"


def test_a_silent_seed_is_not_dropped_from_the_snr():
    results = invented({"A": [0.5, 1.5, 2.5], "B": [9.5, 10.5, None]}, "snr_db")

    with pytest.warns(airfed.AirfedWarning, match="without a finite snr_db"):
        row = results.compare(metric="snr_db").iloc[0]

    assert row["seeds"] == 0 and math.isnan(row["difference"])


INPUTS, LABELS = CLASSES["data"]["train"]
HELD_OUT = {"train": (INPUTS[:400], LABELS[:400]), "test": (INPUTS[400:], LABELS[400:])}


@pytest.mark.parametrize(
    ("change", "metric", "reason"),
    [
        ({"rounds": 2}, None, "the number of rounds"),
        ({"data.test": (INPUTS[500:], LABELS[500:])}, None, "the evaluation data"),
        ({"data.train": (INPUTS[:200], LABELS[:200])}, "train_loss", "the evaluation data"),
        ({"data.train": (INPUTS[:200], LABELS[:200])}, None, None),
        ({"link.kind": "broadband"}, None, "the kind of power limit (peak or average)"),
        ({"link.kind": "broadband"}, "peak_power_w", None),
        ({"link.kind": "broadband"}, "total_energy_j", None),
        ({"link.kind": "broadband", "link.max_power": "-40 dBm"}, None, None),
    ],
)
def test_unlike_cases_get_no_gap_and_no_rank(change, metric, reason):
    cases = {"A": {}, "B": change, "C": {"link.threshold": 0.5}}
    results = run_classes({"data": CLASSES["data"] | HELD_OUT, "cases": cases, "sweep.seed": [0, 1]})

    other, alike = results.compare(metric=metric).to_dict("records")

    table = results.compare(metric=metric, as_text=True)
    is_refused = [math.isnan(other["p"]), table["Rank"][1] == "-", table["Verdict"][1] == "not comparable"]
    assert is_refused == [bool(reason)] * 3 and alike["seeds"] == 2
    assert not reason or (other["not_compared"] == reason and reason in results.verdict(metric=metric))


def test_a_built_in_scheme_has_its_kind_of_limit_whatever_it_peaks_at():
    cases = {"Quiet": {"link.threshold": 0.01}, "Loud": {"link.threshold": 1.0}}
    cases |= {"Clipped": {"link.peak_limit": "-20 dBm"}, "FAir-FL": {"link.kind": "over-the-air"}}
    results = run_classes({"link.kind": "cotaf", "cases": cases, "sweep.seed": [0, 1]})

    with pytest.warns(airfed.AirfedWarning, match="the kind of power limit"):
        quiet, peak = results.compare("Quiet"), results.compare("FAir-FL")

    assert quiet["baseline_peak_power_w"][0] < 1e-5 < quiet["peak_power_w"][0] / 1.1
    assert list(quiet["not_compared"].notna()) == [False, True, True]
    assert list(peak["not_compared"].notna()) == [True, True, False]


def test_the_peak_limit_that_the_verdict_advises_makes_the_cases_comparable():
    cotaf = {"link.kind": "cotaf"}
    cases = {"FAir-FL": {}, "Average": cotaf, "Advised": cotaf | {"link.peak_limit": "-20 dBm"}}
    link = {"link.kind": "over-the-air", "link.max_power": "-20 dBm"}
    results = run_classes(link | {"cases": cases, "sweep.seed": [0, 1]})

    with pytest.warns(airfed.AirfedWarning, match="set link.peak_limit to link.max_power"):
        assert list(results.compare("FAir-FL")["not_compared"].notna()) == [True, False]


@pytest.mark.parametrize("kind", [kind for kind, cls in LINKS.classes.items() if issubclass(cls, RadioLink)])
def test_only_the_schemes_with_an_average_limit_pass_it_in_a_symbol(kind):
    link = LINKS.make({"kind": kind, "max_power": "-40 dBm", "threshold": 1.0, "subcarriers": 4})
    generator = torch.Generator().manual_seed(0)
    updates = torch.randn(3, 400, generator=generator) * torch.linspace(0, 1, 400) ** 4

    sent = link.aggregate(updates, torch.full((3,), 1 / 3), Round(0, Streams(0), np.arange(3)))

    is_average = limit_of({"kind": kind, "max_power": 1e-7}, []).is_average
    assert (sent.metrics["peak_power_w"] > 1.001e-7) == is_average


class OwnCotaf(airfed.extend.Cotaf):
    pass


def test_the_cases_of_one_plug_in_share_the_kind_of_limit_that_was_measured():
    cases = {"Quiet": {"link.threshold": 0.01}, "Loud": {"link.threshold": 1.0}}
    results = run_classes(
        {
            "link.kind": OwnCotaf,
            "sweep.seed": [0, 1],
            "cases": cases | {"FAir-FL": {"link.kind": "over-the-air"}},
        }
    )

    with pytest.warns(airfed.AirfedWarning, match="the kind of power limit"):
        assert list(results.compare()["not_compared"].notna()) == [False, True]


def test_a_third_case_does_not_rank_a_peak_limit_against_an_average_one():
    cases = {"Error-free": {"link": "ideal"}, "Peak": {}, "Average": {"link.kind": "broadband"}}

    results = run_classes({"cases": cases, "sweep.seed": [0, 1]})

    assert list(results.compare()["seeds"]) == [2, 2] and "Rank" not in results.compare(as_text=True)
    assert "Average peaks" in results.verdict()


@pytest.mark.parametrize(
    ("releases", "pairs"), [(("0.2.0", ""), 0), (("0.1.0", "0.2.0"), 0), (("0.2.0",) * 2, 2)]
)
def test_runs_of_different_releases_are_not_paired(releases, pairs):
    runs = invented({"A": [0.5, 0.6], "B": [0.7, 0.9]}).runs
    release = dict(zip("AB", releases, strict=True))
    # Older releases stored nothing of the test set.
    data = {"": DataSummary(test_digest="new")}
    runs = [
        replace(run, older=bool(own), release=own, _data=data.get(own, DataSummary()))
        for run in runs
        for own in [release[run.case]]
    ]

    with pytest.warns(airfed.AirfedWarning, match="older release"):
        row = airfed.Results(runs, Path()).compare().iloc[0]

    assert (row["seeds"], row["not_compared"]) == (pairs, None if pairs else "the release of airfed")


@given(st.floats(-1e3, 1e3), st.floats(1e-3, 1e3), st.floats(0.5, 1), st.sampled_from([".1f", ".2f", ".3g"]))
def test_a_printed_interval_is_never_narrower_than_the_computed_one(mean, margin, share, form):
    estimate = SampleMean(2, mean, mean - margin, mean + share * margin)

    numbers = [float(word.strip("[],")) for word in words.interval(estimate, form).replace("±", "").split()]

    low, high = numbers[1:] if len(numbers) == 3 else (numbers[0] - numbers[1], sum(numbers))
    assert low <= estimate.low + 1e-6 and high >= estimate.high - 1e-6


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
