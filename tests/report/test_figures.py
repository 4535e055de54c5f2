"""What a figure draws is what the runs gave, in the form that was asked for."""

import math
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats
from support import invented, run_classes

import airfed
from airfed.report import style

CASES = {"Zed": {}, "Broadband": {"link.kind": "broadband"}, "Error-free": {"link": "ideal"}}
POWERS = ["-20 dBm", "1 mW", "-30 dBm"]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    sweep = {"link.max_power": POWERS, "link.channel.ports": [1, 4], "seed": [0, 1, 2]}
    return run_classes({"cases": CASES, "sweep": sweep}, tmp_path_factory.mktemp("figures"))


def lines_of(ax):
    return {line.get_label(): line for line in ax.lines if not line.get_label().startswith("_")}


def legends_of(figure):
    return [[text.get_text() for text in legend.get_texts()] for legend in figure.legends]


def test_a_final_value_lies_at_its_setting_with_its_interval(results):
    finals = results.where(case="Zed", **{"link.channel.ports": 4}).summary()
    by_power = finals.groupby("link.max_power_dbm")["test_accuracy"]

    figure = results.plot("test_accuracy", x="link.max_power", lines="case")

    one, four = figure.axes
    assert (one.get_title(), four.get_xlabel()) == ("ports = 1", "Power limit (dBm)")
    assert list(lines_of(four)["Zed"].get_xdata()) == [-30, -20, 0]
    assert lines_of(four)["Zed"].get_ydata() == pytest.approx(100 * by_power.mean())
    band = four.collections[0].get_paths()[0].vertices
    high = by_power.mean()[-30] + stats.t.ppf(0.975, 2) * math.hypot(by_power.sem()[-30], 1 / 120 / 12**0.5)
    assert band[band[:, 0] == -30, 1].max() == pytest.approx(100 * high)
    assert one.get_shared_y_axes().joined(one, four) and one.get_shared_x_axes().joined(one, four)
    assert legends_of(figure) == [list(CASES)]


def test_in_one_panel_unlike_series_keep_lines_of_their_own(results):
    ax = Figure().subplots()

    figure = results.plot("test_accuracy", x="link.max_power", lines="case", panels=None, bands=False, ax=ax)

    lines = lines_of(ax)
    assert figure is ax.figure and len(lines) == 5 and not ax.collections
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list(lines)
    assert lines["Zed, ports = 1"].get_color() == lines["Zed, ports = 4"].get_color()
    assert lines["Zed, ports = 1"].get_marker() != lines["Zed, ports = 4"].get_marker()


def test_a_case_keeps_its_colour_whichever_others_are_drawn(results):
    point = {"link.max_power": "0 dBm", "link.channel.ports": 1}
    colour = lines_of(results.where(**point).plot().axes[0])["Error-free"].get_color()

    alone = results.where(case="Error-free", **point).plot()
    first = results.plot(x="link.channel.ports", order=["Error-free", "Zed"])

    assert lines_of(alone.axes[0])["Error-free"].get_color() == colour
    assert lines_of(first.axes[2])["Error-free"].get_color() == colour
    assert results.where(**point).plot(x="case").axes[0].lines[2].get_color() == colour
    assert legends_of(first) == [["Error-free", "Zed"]]


def test_lines_panels_colours_and_limits_are_the_users(results):
    choices = {"lines": "link.max_power", "panels": "case", "order": ["0 dBm", "-30 dBm"]}

    figure = results.where(**{"link.channel.ports": 4}).plot(
        "test_error", colours={"-30 dBm": "red"}, xlim=(2, 5), ylim=(1, 50), ylabel="$e$", **choices
    )

    assert [ax.get_title() for ax in figure.axes] == list(CASES)
    assert [line.get_color() for line in lines_of(figure.axes[1]).values()][1] == "red"
    assert legends_of(figure) == [["power limit = 1 mW", "power limit = −30 dBm", "Error-free"]]
    last = figure.axes[2]
    assert (last.get_xlim(), last.get_ylim(), last.get_yscale()) == ((2, 5), (1, 50), "log")
    assert figure.axes[0].get_ylabel() == "$e$"


def test_a_setting_in_which_the_cases_differ_can_make_the_lines_or_the_panels(results):
    one_port = results.where(**{"link.channel.ports": 1})

    by_line = one_port.plot(x="link.max_power", lines="link.kind")
    by_panel = one_port.plot(x="link.max_power", panels="link.kind")

    assert legends_of(by_line) == [["Zed, over-the-air", "Broadband, broadband", "Error-free, ideal"]]
    assert [ax.get_title() for ax in by_panel.axes] == ["over-the-air", "broadband", "ideal"]


def test_without_cases_the_other_settings_make_the_lines():
    run_classes({"sweep": {"link.kind": ["over-the-air", "cotaf"], "link.max_power": POWERS}})
    run_classes({"link": "ideal"})

    [ax] = airfed.load_results("out").plot(x="link.max_power").axes

    assert {label: len(line.get_xdata()) for label, line in lines_of(ax).items()} == {
        "cotaf": 3,
        "ideal": 2,
        "over-the-air": 3,
    }


def test_a_diverged_seed_pulls_an_accuracy_down_and_leaves_a_gap_in_a_loss():
    point = {"link.max_power": "0 dBm"}

    accuracy = invented({"A": [0.9, "diverged"]}, point=point).plot(x="link.max_power")
    loss = invented({"A": [0.9, "diverged"]}, "test_loss", point).plot(x="link.max_power")

    assert list(lines_of(accuracy.axes[0])["A"].get_ydata()) == [50]
    assert math.isnan(lines_of(loss.axes[0])["A"].get_ydata()[0])
    assert legends_of(loss) == [["A (✖ 1 of 2 diverged)"]]


@pytest.mark.parametrize(("lower", "insets"), [(0.005, 1), (0.2, 0)])
def test_curves_that_end_together_get_an_inset(lower, insets):
    results = invented({"A": [0.9], "B": [0.9]})
    for run, less in zip(results.runs, (0, lower), strict=True):
        course = 0.95 - less - 0.8 * np.exp(-np.arange(30) / 2)
        run.rows[:] = [
            {"round": n, "test_accuracy": value, "seconds": 1} for n, value in enumerate(course, 1)
        ]
        object.__setattr__(run, "rounds", 30)

    assert len(results.plot().axes[0].child_axes) == insets
    assert not results.plot(inset=False).axes[0].child_axes


def test_the_users_own_saving_embeds_no_type_3_font():
    invented({"A": [0.9], "B": [0.5]}).plot().savefig("mine.pdf")

    assert b"/Type3" not in Path("mine.pdf").read_bytes()


@pytest.mark.parametrize(("count", "name"), [(3, "A"), (30, "Case"), (4, "Truncated channel inversion " * 3)])
def test_a_legend_fits_below_the_panel_and_takes_none_of_its_height(count, name):
    results = invented({f"{number} {name}": [0.5] for number in range(count)})
    figure, bare = results.plot(), results.plot(legend=False)

    figure.draw_without_rendering(), bare.draw_without_rendering()

    [ax], [legend] = figure.axes, figure.legends
    box = legend.get_window_extent()
    assert len(legend.get_texts()) == count
    assert 0 <= box.x0 < box.x1 <= figure.bbox.x1 and 0 <= box.y0 < box.y1 <= ax.get_tightbbox().y0
    assert ax.bbox.height == pytest.approx(bare.axes[0].bbox.height, rel=0.06)


@pytest.mark.parametrize("low", [3e-9, 0.51, 2.1, 4e6])
@pytest.mark.parametrize("ratio", [1.01, 3, 11, 90, 101, 1e7])
def test_a_logarithmic_axis_shows_at_least_two_numbers(low, ratio):
    with style.panels() as (_, [ax]):
        ax.set(yscale="log", ylim=(low, ratio * low))

    labels = [label for label in ax.get_yticklabels() if low <= label.get_position()[1] <= ratio * low]
    texts = [label.get_text() for label in labels]

    assert all(texts) and 2 <= len(set(texts)) == len(texts) <= 10


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"x": "link.max_pwr"}, "link.max_power"),
        ({"lines": "ports"}, "link.channel.ports"),
        ({"order": ["zed"]}, '"Zed"'),
        ({"colours": {"zed": "red"}}, '"Zed"'),
        ({"lines": "case", "panels": "case"}, "only one of"),
        ({"x": "link.max_power", "xscale": "log"}, "below zero"),
        ({"ylim": [1]}, "two different numbers"),
        ({"panels": "case", "ax": Figure().subplots()}, "one panel"),
    ],
)
def test_a_bad_choice_is_refused(results, arguments, cause):
    with pytest.raises(airfed.InputError, match=cause):
        results.plot(**arguments)


@pytest.mark.parametrize("x", ["round", "case"])
@pytest.mark.parametrize(
    ("metric", "lowest", "highest"), [("arrivals", 0, 2.231), ("outage", 0, 1), ("snr_db", -1.564, 2.231)]
)
def test_an_interval_is_cut_off_at_the_possible_values(x, metric, lowest, highest):
    # The mean is 1/3, and its variance 1/9 plus 1/12 for the grid. With t = 4.303, that gives 1/3 ± 1.897.
    [ax] = invented({"A": [0.0, 0.0, 1.0]}, metric).plot(metric, x).axes

    heights = ax.collections[0].get_paths()[0].vertices[:, 1]

    assert (heights.min(), heights.max()) == pytest.approx((lowest, highest), abs=1e-3)


@pytest.mark.parametrize("x", ["round", "case"])
@pytest.mark.parametrize("metric", ["test_loss", "energy_j", "peak_power_w", "test_accuracy"])
def test_seeds_that_lie_far_apart_give_no_band_at_an_impossible_value(x, metric):
    [ax] = invented({"A": [0.02, 0.5, 0.99]}, metric).plot(metric, x).axes

    heights = ax.collections[0].get_paths()[0].vertices[:, 1]

    if metric == "test_accuracy":
        assert (heights.min(), heights.max()) == (0, 100) == ax.get_ylim()
    else:
        logs = np.log([0.02, 0.5, 0.99])
        ends = np.exp(stats.t.interval(0.95, 2, logs.mean(), stats.sem(logs)))
        assert (heights.min(), heights.max()) == pytest.approx(ends)
