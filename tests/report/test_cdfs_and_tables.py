"""Distributions, tables of several metrics, and a link against its SNR."""

import dataclasses
import math
import re

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats
from support import CLASSES, invented, run_classes

import airfed


def legend_of(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_a_cdf_has_every_round_of_every_seed_and_names_a_case_without_values():
    results = run_classes({"cases": {"Air": {}, "Ideal": {"link": "ideal"}}, "sweep.seed": [0, 1, 2]})
    errors = [row["aggregation_error"] for run in results.where(case="Air").runs for row in run.rows]

    with pytest.warns(airfed.AirfedWarning, match="no values on these axes: Ideal."):
        figure = results.plot("aggregation_error", kind="cdf")

    [ax], expected = figure.axes, stats.ecdf(errors).cdf
    [line] = ax.lines
    assert line.get_drawstyle() == "steps-post" and line.get_ydata()[0] == 0 and len(errors) == 18
    np.testing.assert_allclose(line.get_xydata()[1:].T, [expected.quantiles, expected.probabilities])
    assert (ax.get_xlabel(), ax.get_xscale()) == ("Relative aggregation error", "log")
    assert legend_of(figure) == ["Air"]


def test_a_cdf_of_accuracies_has_each_seeds_final_one_and_a_diverged_seed_guesses():
    figure = invented({"A": [0.9, 0.8, "diverged", 0.9, "unfinished"]}).plot(kind="cdf")

    assert figure.axes[0].lines[0].get_xydata().tolist() == [[10, 0], [10, 0.25], [80, 0.5], [90, 1]]
    assert figure.axes[0].get_ylabel() == "CDF over seeds"


def test_a_seed_that_misses_the_target_keeps_the_cdf_below_one():
    results = invented({"A": [0.9, 0.5, 0.95, 0.91]})
    results = airfed.Results([run._with_target(0.85) for run in results.runs], results.folder)

    figure = results.plot("rounds_to_target", kind="cdf")

    assert figure.axes[0].lines[0].get_xydata().tolist() == [[1, 0], [1, 0.75]]
    assert legend_of(figure) == ["A (1 of 4 miss the target)"]


def test_a_case_that_never_meets_the_target_is_drawn_at_zero():
    results = invented({"A": [0.9, 0.9], "B": [0.5, "diverged"]})
    results = airfed.Results([run._with_target(0.85) for run in results.runs], results.folder)

    figure = results.plot("rounds_to_target", kind="cdf")

    assert list(figure.axes[0].lines[1].get_ydata()) == [0, 0]
    assert legend_of(figure) == ["A", "B (2 of 2 miss the target)"]


def test_an_inset_does_not_magnify_a_difference_without_its_intervals():
    results = run_classes({"cases": {"A": {}, "B": {"link.threshold": 0.2}}, "sweep.seed": [0, 1, 2]})
    end = results.table().iloc[0]

    [inset] = results.plot(inset=True).axes[0].child_axes

    low, high = inset.get_ylim()
    assert low <= 100 * end["low"] < 100 * end["high"] <= high


def test_a_cdf_refuses_an_x():
    with pytest.raises(airfed.InputError, match='has no effect with kind = "cdf"'):
        invented({"A": [0.9]}).plot(x="case", kind="cdf")


@pytest.mark.usefixtures("quick_report")
def test_the_report_draws_a_cdf_beside_the_usual_curve_and_its_caption_names_what_is_absent():
    figures = [{"name": "spread", "kind": "cdf"}, {"name": "error", "y": "aggregation_error", "kind": "cdf"}]

    page = run_classes({"cases": {"Air": {}, "Ideal": {"link": "ideal"}}, "figure": figures}).write_report()

    assert re.findall(r'href="figures/(\S+)\.pdf"', page.read_text())[:3] == [
        "spread",
        "error",
        "test_accuracy-round",
    ]
    assert (
        "relative aggregation error. Not drawn, since they have no values on these axes: Ideal."
        in page.read_text()
    )


def with_metrics(**metrics):
    """Return results with the final values of several metrics, each given by case and seed."""
    results = [invented(finals, metric).runs for metric, finals in metrics.items()]
    rows = [
        {key: value for run in alike for key, value in run.rows[0].items()}
        for alike in zip(*results, strict=True)
    ]
    runs = [dataclasses.replace(run, rows=[row]) for run, row in zip(results[0], rows, strict=True)]
    return airfed.Results(runs, None)


def marks_in(latex):
    """Return for each case and column whether it is bold, and its mark."""
    rows = [
        line.removesuffix(r" \\").split(" & ") for line in latex.split("\\midrule\n")[1].splitlines()[:-2]
    ]
    return {
        case: [
            ("bold" * ("bfseries" in cell)) + "".join(re.findall(r"\^\{(.*?)\}\$\}$", cell)) for cell in cells
        ]
        for case, *cells in rows
    }


NOISE = np.array([0.001, -0.002, 0.003, 0.0, -0.001])
BASE = np.array([0.80, 0.82, 0.84, 0.86, 0.88])


def test_a_table_marks_the_best_by_each_metrics_direction_and_the_significant_by_their_side():
    results = with_metrics(
        test_accuracy={"Base": BASE, "Up": BASE + 0.05 + NOISE, "Level": BASE + NOISE},
        test_loss={"Base": BASE, "Up": 2 * BASE + NOISE, "Level": BASE / 2 + NOISE},
        outage={"Base": BASE, "Up": BASE + 0.1 + NOISE, "Level": BASE - NOISE},
    )

    latex = results.latex(metrics=["test_accuracy", "test_loss", "outage"])

    assert marks_in(latex) == {
        "Base": ["", "", ""],
        "Up": ["bold*", r"\dagger", r"\ddagger"],
        "Level": ["", "bold*", ""],
    }
    assert r"Case & Test accuracy (\%) & Test loss & outage" in latex and "$84.00$" in latex
    assert "Dagger: significantly worse than Base." in latex and "Circle" not in latex


def test_the_marks_allow_for_all_tests_of_the_table():
    shifted = BASE + 0.0026 + NOISE
    assert 0.025 < stats.ttest_rel(shifted, BASE).pvalue < 0.05
    results = with_metrics(test_accuracy={"A": BASE, "B": shifted}, test_loss={"A": BASE, "B": BASE + NOISE})

    assert marks_in(results.latex(metrics=["test_accuracy"]))["B"] == ["bold*"]
    assert marks_in(results.latex(metrics=["test_accuracy", "test_loss"]))["B"] == ["bold", ""]


@pytest.mark.filterwarnings("ignore::airfed.AirfedWarning")
def test_a_case_that_cannot_be_compared_is_marked_and_never_bold():
    cases = {"Short": {"rounds": 1}, "Slow": {"rounds": 1, "training.learning_rate": 1e-3}, "Long": {}}
    results = run_classes({"cases": cases, "sweep": {"seed": [0, 1], "link.threshold": [0.1, 0.2]}})

    latex = results.latex(metrics=["test_loss"])

    rows = [line for line in latex.splitlines() if re.search("& (Short|Slow|Long) &", line)]
    assert [("bfseries" in row, "circ" in row) for row in rows] == [(1, 0), (0, 0), (0, 1)] * 2


@pytest.mark.filterwarnings("ignore::airfed.AirfedWarning")
def test_a_table_says_why_unlike_power_limits_have_no_best():
    cases = {"Ideal": {"link": "ideal"}, "Peak": {}, "Average": {"link.kind": "broadband"}}

    latex = run_classes({"cases": cases, "sweep.seed": [0, 1]}).latex(metrics=["test_accuracy"])

    assert "bfseries" not in latex and "kind of power limit, none is bold" in latex
    assert re.search(r"Average peaks [\d.]+ dB above its power limit", latex)


@pytest.mark.filterwarnings("ignore::airfed.AirfedWarning")
def test_the_verdict_shows_the_largest_epsilon():
    private = {
        "privacy": {"clip": 0.1, "epsilon": 8},
        "link.kind": "tight-scaling",
        "link.max_power": "30 dBm",
    }

    table = run_classes({"cases": {"Open": {}, "Private": private}}).compare(as_text=True)

    assert list(table["Largest ε"]) == ["-", "8 at δ = 1e-05"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": "test_accuracy"}, "must be a list"),
        ({"metrics": []}, "must be a list"),
        ({"metrics": ["test_accuracy"], "metric": "test_loss"}, "not both"),
        ({"metrics": ["test_accuracy"], "target": 0.5}, "no effect"),
        ({"metrics": ["test_accuracy", "time_to_target_s"]}, "needs a target"),
    ],
)
def test_a_table_refuses_what_it_cannot_show(options, message):
    with pytest.raises(airfed.InputError, match=message):
        invented({"A": BASE, "B": BASE}).latex(**options)


def measured(sweep):
    link = {"noise_power": "-60 dBm", "path_loss": {"gains": ["-10 dB", "-10 dB", "-30 dB", "-30 dB"]}}
    return airfed.measure_link(CLASSES, {"link": link, "sweep": sweep}, symbols=20, progress=False)


def test_a_link_is_drawn_into_the_users_axes_against_the_snr_of_a_subcarrier():
    statistics = measured({"link.threshold": [0.1, 0.2, 0.3], "link.max_power": ["-20 dBm", "0 dBm"]})
    first, second = Figure().subplots(1, 2)

    assert airfed.plot_link(statistics, x="snr_db", ax=first) is first.figure
    airfed.plot_link(statistics, x="snr_db", y="snr_db", ax=second)

    # The mean path gain is -20 dB, and four subcarriers share the power.
    snr_db = np.array([-20, 0]) - 20 - 10 * math.log10(4) + 60
    assert len(first.lines) == 3 and first.get_xlabel() == "Mean SNR of a subcarrier (dB)"
    np.testing.assert_allclose(first.lines[0].get_xydata().T, [snr_db, statistics["aggregation_error"][:2]])
    np.testing.assert_allclose(second.lines[0].get_xydata().T, [snr_db, statistics["snr_db"][:2]])


def test_an_snr_axis_needs_a_sweep_that_changes_the_snr():
    with pytest.raises(airfed.InputError, match="needs a sweep that changes the SNR"):
        airfed.plot_link(measured({"link.threshold": [0.1, 0.2]}), x="snr_db")
