"""The maps and the metrics of the networks buffered, tiers and gossip."""

import dataclasses
import itertools
import math

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from support import invented, run_classes, run_small

from airfed.analysis.series import pool
from airfed.core.errors import AirfedWarning, InputError
from airfed.networks.graphs import graph_of
from airfed.networks.topology import Topology
from airfed.report import array_map, gallery, graph_layout, network_map, style, tables

POSITIONS = [[-120, 10], [90, 30], [-80, -20], [130, -10]]
EDGES = [[-100, 0], [100, 0]]
LINK = {
    "kind": "tight-scaling",
    "max_power": "23 dBm",
    "subcarriers": 4,
    "path_loss": {"positions": POSITIONS},
    "interferers": [{"position": [300, 40], "power": "-20 dBm"}],
    "processor": {"clock": "1 GHz", "stragglers": {"delay": "0.1 s"}},
}
CASES = {
    "star": {"link": LINK},
    "buffered": {"link": LINK, "network": {"kind": "buffered", "size": 2}},
    "tiers": {"link": LINK, "network": {"kind": "tiers", "edges": EDGES, "band": "shared"}},
    "apart": {"link": LINK, "network": {"kind": "tiers", "edges": EDGES}},
    "gossip": {"link": "ideal", "network": "gossip"},
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return run_classes({"cases": CASES}, tmp_path_factory.mktemp("networks"))


def run_of(results, case):
    return results.where(case=case).runs[0]


def legend_of(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def numbers_in(ax):
    return [(text.get_text(), *text.get_position()) for text in ax.texts]


def graph(setting, count):
    made = graph_of(setting, count, None, reuses=True)
    return Topology(groups=made.slots.tolist(), pairs=made.pairs)


def test_each_device_has_the_colour_of_its_edge_and_a_line_to_it(results):
    [ax] = network_map.plot(run_of(results, "tiers")._topology).axes

    left, right, interferer = ax.lines
    joins, edges = ax.collections
    assert (left.get_xydata().tolist(), right.get_xydata().tolist()) == (POSITIONS[::2], POSITIONS[1::2])
    assert [to_hex(line.get_color()) for line in (left, right)] == list(map(to_hex, edges.get_edgecolor()))
    assert np.array_equal(joins.get_segments(), list(zip(POSITIONS, 2 * EDGES, strict=True)))
    assert numbers_in(ax) == [("0", -100, 0), ("1", 100, 0)]
    assert interferer.get_xydata().tolist() == [[300, 40]] and ax.get_xlabel() == "x (m)"


def test_cells_by_a_count_are_a_schematic_in_which_forty_look_different():
    groups = np.arange(200) // 5

    [ax] = network_map.plot(Topology(groups=groups.tolist())).axes

    _, *cells = ax.lines
    assert not ax.axison and "not to scale" in ax.get_title()
    assert len({(cell.get_color(), cell.get_marker()) for cell in cells}) == 40
    assert all((cell.get_xdata().round() == edge).all() for edge, cell in enumerate(cells))
    assert len({tuple(place) for cell in cells for place in cell.get_xydata()}) == 200


def test_a_placed_graph_shows_each_devices_slot_at_its_position():
    topology = Topology(groups=(0, 1, 2, 0), pairs=((0, 1), (1, 2), (2, 3)), devices=POSITIONS)

    figure = network_map.plot(topology)

    [ax] = figure.axes
    assert numbers_in(ax) == [(slot, *place) for slot, place in zip("0120", POSITIONS, strict=True)]
    assert np.array_equal(ax.collections[0].get_segments(), list(itertools.pairwise(POSITIONS)))
    assert legend_of(figure) == ["4 devices in 3 slots, numbered by slot", "3 pairs of neighbours"]


def test_a_ring_is_a_regular_polygon_in_any_order_of_its_ids():
    order = np.random.default_rng(0).permutation(30)
    pairs = np.c_[order, np.roll(order, 1)]

    places, _ = graph_layout.arrange(30, pairs)

    sides = np.linalg.norm(places[pairs[:, 0]] - places[pairs[:, 1]], axis=1)
    assert sides == pytest.approx(2 * math.sin(math.pi / 30))


def test_a_torus_is_a_grid_whose_borders_wrap():
    topology = graph("torus", 20)

    lines, stubs, _ = network_map.plot(topology).axes[0].collections

    assert [np.linalg.norm(end - start) for start, end in lines.get_segments()] == [1] * (4 * 4 + 3 * 5)
    ends = np.array(stubs.get_segments())[:, 1]
    assert len(ends) == 2 * (4 + 5) and ((ends < (0, -3)) | (ends > (4, 0))).any(axis=1).all()


@pytest.mark.parametrize("count", [12, 2_000])
def test_any_other_graph_keeps_neighbours_close_and_always_looks_the_same(count):
    pairs = np.array([(one, one + hop) for hop in (1, 2) for one in range(count - hop)])

    places, _ = graph_layout.arrange(count, pairs)

    longest = np.linalg.norm(places[pairs[:, 0]] - places[pairs[:, 1]], axis=1).max()
    assert longest < np.linalg.norm(places[0] - places[-1]) / 3
    assert np.array_equal(places, graph_layout.arrange(count, pairs).places)


def test_the_report_has_one_map_for_each_topology_or_cell(results, monkeypatch):
    drawn = {}
    monkeypatch.setattr(gallery, "choose", lambda *_: [])
    monkeypatch.setattr(style, "save", lambda figure, _, name: drawn.update({name: legend_of(figure)}))
    monkeypatch.setattr("airfed.report.html._for_the_screen", lambda _: b"")

    page = results.write_report()

    assert drawn == {
        "map-1": ["Server, 1 antenna", "4 devices", "1 interferer"],
        "map-2": ["2 edge servers", "4 devices, coloured by cell", "1 interferer"],
        "map-3": ["4 devices in 4 slots, one in each", "4 pairs of neighbours"],
    }
    captions = "At seed 0: star; buffered", "At seed 0: tiers; apart", "Not to scale: gossip"
    assert all(f"<figcaption>{caption} ·" in page.read_text() for caption in captions)
    table = pd.read_csv(page.with_name("metrics.csv"))
    assert set(table.dropna(subset="cell-1/snr_db")["case"]) == {"tiers", "apart"}


def test_a_round_without_a_schedule_counts_as_one_in_which_nobody_is_chosen(results):
    rows = [{}, {"scheduled": [0, 2, 2]}, {"scheduled": [2]}, {}]

    cell = array_map.Cell.of(dataclasses.replace(run_of(results, "star"), rows=rows))

    assert cell.shares == (0.25, 0, 0.5, 0) and cell.interferers == ((300, 40),)


def test_the_usual_figures_show_the_metrics_that_the_networks_have(results):
    def shown(results):
        return {figure.y for figure in gallery.choose(pool(results.runs), "train_loss", [])}

    assert shown(results) - shown(results.where(case="star")) == {
        "staleness",
        "disagreement",
        "worst_own_accuracy",
    }
    assert "worst_own_loss" in shown(run_small({"network": "gossip", "link": "ideal"}))


@pytest.mark.parametrize(
    ("metric", "case", "title", "factor", "scale"),
    [
        ("worst_own_accuracy", "gossip", "Worst own-model accuracy (%)", 100, "linear"),
        ("disagreement", "gossip", "Disagreement between devices", 1, "log"),
        ("cell-1/interference_variance", "tiers", "Variance of the interference in cell 1", 1, "log"),
    ],
)
def test_a_networks_metric_is_drawn_for_the_cases_that_have_it(results, metric, case, title, factor, scale):
    figure = results.plot(metric)

    [ax] = figure.axes
    assert (ax.get_ylabel(), ax.get_yscale(), legend_of(figure)) == (title, scale, [case])
    assert ax.lines[0].get_ydata()[-1] == pytest.approx(factor * run_of(results, case).rows[-1][metric])


def test_the_staleness_and_a_cells_error_are_those_of_all_rounds(results):
    _, buffered, tiers, *_ = pool(results.runs)
    ages, cells = pd.DataFrame(buffered.runs[0].rows), pd.DataFrame(tiers.runs[0].rows)

    assert buffered.mean("staleness").mean == pytest.approx(ages["staleness"].mean())
    assert buffered.mean("max_staleness").mean == ages["max_staleness"].max() > 0
    error = cells["cell-0/aggregation_error"].mean()
    assert tiers.mean("cell-0/snr_db").mean == pytest.approx(-10 * math.log10(error))


@pytest.mark.parametrize(
    ("metric", "verdict"),
    [
        ("staleness", "worse"),
        ("disagreement", "worse"),
        ("worst_own_loss", "worse"),
        ("mean_own_accuracy", "better"),
    ],
)
def test_a_higher_value_is_judged_by_the_metrics_direction(metric, verdict):
    results = invented({"low": [0.11, 0.121, 0.13], "high": [0.81, 0.82, 0.833]}, metric)

    assert results.compare(metric=metric, as_text=True)["Verdict"][1] == verdict


def test_a_comparison_names_the_cases_that_lack_its_metric(results):
    with pytest.warns(AirfedWarning) as caught:
        frame = results.compare(metric="staleness").set_index("case")

    assert frame["not_compared"].dropna().to_dict() == dict.fromkeys(list(CASES)[2:], "has no staleness")
    assert any("star: it is the baseline" in str(warning.message) for warning in caught)
    with pytest.raises(InputError, match='It needs network = "gossip"'):
        results.where(case="star").compare(metric="disagreement")


def test_the_parts_of_a_round_add_up_in_each_network(results):
    series = pool(results.runs)[:-1]

    table = tables.time_and_energy(series)

    assert not any(one.time_is_airtime for one in series)
    for unit, total in (("(s)", "time_s"), ("(J)", "energy_j")):
        means = [one.values(one.runs[0], total).mean() for one in series]
        assert table.filter(like=unit).astype(float).sum(axis=1).tolist() == pytest.approx(means, rel=0.01)
