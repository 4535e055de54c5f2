"""Cases share what they do not name, and their names are labels alone."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import CLASSES, TINY, expand, run_classes, stored_folders
from torch import nn

import airfed
from airfed import extend

CASES = {
    "Zed": {},
    "Broadband": {"link": {"kind": "broadband", "threshold": 0.3}},
    "Error-free": {"link": "ideal"},
}
POWERS = {"sweep.link.max_power": ["-20 dBm", "-10 dBm"]}


def points(cases, overrides=None):
    return expand(CLASSES | {"cases": cases}, overrides or {}, "mine.toml", Path())


def test_a_case_is_laid_over_the_rest_key_by_key():
    shared = {"link.channel": {"kind": "jakes", "ports": 8}}
    cases = CASES | {"Dotted": {"link.channel.aperture": 2.0}}

    plain, broadband, ideal, dotted = (point.experiment.link for point in points(cases, shared))

    assert (broadband.kind, broadband.threshold, plain.threshold) == ("broadband", 0.3, 0.1)
    assert broadband.channel == plain.channel and broadband.max_power == plain.max_power
    assert (dotted.channel.kind, dotted.channel.ports, dotted.channel.aperture) == ("jakes", 8, 2)
    assert ideal.kind == "ideal"


@pytest.mark.filterwarnings("ignore:One seed")
def test_a_case_without_the_swept_setting_is_one_run_at_every_point():
    results = run_classes({"cases": CASES} | POWERS)

    for summary in (results.summary(), airfed.load_results("out").summary()):
        assert list(summary["case"]) == ["Zed", "Zed", "Broadband", "Broadband", "Error-free"]
        assert list(summary["link.max_power"].fillna("")) == ["-20 dBm", "-10 dBm"] * 2 + [""]
    assert len(stored_folders()) == 5
    with pytest.warns(airfed.AirfedWarning, match="the kind of power limit"):
        assert list(results.compare()["case"]) == ["Broadband"] * 2 + ["Error-free"] * 2


PINNED = {"cases": {"Swept": {}, "Pinned": {"link.max_power": "20 dBm"}}} | POWERS


def test_a_case_that_overrides_the_swept_value_is_shown_at_its_own():
    for results in (run_classes(PINNED | {"sweep.seed": [0, 1]}), airfed.load_results("out")):
        summary, metrics, table = results.summary(), results.metrics(), results.table()
        own = "Pinned (power limit = 20 dBm)"

        assert list(summary["link.max_power_dbm"]) == [-20, -20, -10, -10, 20, 20]
        assert list(metrics.query("case == 'Pinned'")["link.max_power"]) == ["20 dBm"] * 2 * CLASSES["rounds"]
        assert list(table["link.max_power"]) == ["-20 dBm", "-10 dBm", "20 dBm"]
        assert results.table(as_text=True)["Series"][2] == "Pinned, power limit = 20 dBm"
        assert list(results.compare(as_text=True)["Case"]) == ["Swept", own] * 2
        assert results.verdict().count(own) == results.verdict("Pinned").count(own) == 2


@pytest.mark.parametrize(
    ("arguments", "label"),
    [
        ({}, "Pinned, power limit = 20 dBm"),
        ({"x": "link.max_power"}, "Pinned, power limit = 20 dBm"),
        ({"lines": "link.max_power"}, "power limit = 20 dBm"),
        ({"x": "link.max_power", "panels": "case"}, "power limit = 20 dBm"),
    ],
)
def test_a_legend_names_the_value_that_a_case_has_of_its_own(arguments, label):
    figure = run_classes(PINNED).plot(**arguments)

    assert figure.axes[-1].lines[-1].get_label() == label == figure.legends[0].get_texts()[-1].get_text()


def test_an_axis_of_cases_names_the_value_that_a_case_has_of_its_own():
    [ax] = run_classes(PINNED).plot(x="case").axes

    assert [label.get_text().replace("\n", " ") for label in ax.get_xticklabels()] == [
        "Swept",
        "Pinned (power limit = 20 dBm)",
    ]


@pytest.mark.filterwarnings("ignore:In some rounds most packets were late")
def test_a_link_is_measured_and_drawn_at_the_value_that_each_case_has():
    cases = {"Swept": {"link": "digital"}, "Pinned": {"link": {"kind": "digital", "bits": 8}}, "Analog": {}}

    frame = airfed.measure_link(CLASSES, {"cases": cases, "sweep.link.bits": [2, 4]}, symbols=50)

    swept, pinned, analog = airfed.plot_link(frame).axes[0].lines
    assert list(frame["link.bits"]) == [2, 4, 8, 8, None, None]
    assert (list(swept.get_xdata()), list(pinned.get_xdata())) == ([2, 4], [8])
    assert list(analog.get_ydata()) == [frame["aggregation_error"][4]] * 2


def narrow():
    return nn.Linear(6, 3)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("model", narrow),
        ("link.channel", {"kind": "jakes", "spectrum": "flat"}),
        ("link.path_loss.gains.1", "-3 dB"),
        ("link.round_time", None),
        ("data", {"kind": "npz", "path": "./samples.npz", "devices": 4}),
        ("data.path", "{}/samples.npz"),
    ],
)
def test_a_swept_value_that_took_effect_is_shown_as_typed(key, value):
    inputs, labels = CLASSES["data"]["train"]
    np.savez("samples.npz", x_train=inputs, y_train=labels)
    written = {
        "data": {"kind": "npz", "path": "samples.npz", "devices": 4},
        "link.path_loss.gains": ["0 dB"] * 4,
    }

    value = value.format(Path.cwd()) if key == "data.path" else value

    results = run_classes(written | {"cases": {"A": {}}, "sweep": {key: [value]}})

    assert list(results.table()["series"]) == ["A"]
    assert results.summary()[key][0] == results.runs[0].point[key]


def test_a_swept_key_reaches_into_a_table_whose_kind_a_case_names():
    found = points({"COTAF": {"link": "cotaf"}}, POWERS)

    assert [point.experiment.link.max_power.text for point in found] == ["-20 dBm", "-10 dBm"]


def test_a_case_prevails_over_an_axis_and_over_an_override_which_is_told():
    swept = points(CASES, {"sweep.link.threshold": [0.01, 0.02]})
    with pytest.warns(airfed.AirfedWarning, match='link.threshold does not reach .*: "Broadband"'):
        overridden = points(CASES, {"link.threshold": 0.01})

    assert {one.experiment.link.threshold for one in swept + overridden if one.case == "Broadband"} == {0.3}


def test_an_override_that_reaches_no_case_is_refused():
    with pytest.raises(airfed.InputError, match=r'Override cases\."A"\.rounds instead'):
        points({"A": {"rounds": 1}, "B": {"rounds": 2}}, {"rounds": 3})


def test_a_swept_kind_never_replaces_the_one_that_a_case_names():
    sweep = {"link.kind": ["over-the-air", "cotaf"], "link.channel.kind": ["jakes"]}

    found = points(
        {"Any": {}, "Own": {"link.channel": "independent"}, "Ideal": {"link": "ideal"}}, {"sweep": sweep}
    )

    links = [point.experiment.link for point in found]
    assert [link.kind for link in links] == ["over-the-air", "cotaf"] * 2 + ["ideal"] * 2
    assert [link.channel.kind for link in links[:4]] == ["jakes"] * 2 + ["independent"] * 2


def test_a_built_object_cannot_pass_for_a_case_without_the_swept_setting():
    with pytest.raises(airfed.InputError, match="is built already"):
        points({"Plain": {}, "Object": {"link": extend.OverTheAir(max_power="0 dBm")}}, POWERS)


def test_one_case_can_be_changed_or_added_from_the_command_line():
    cases = {"Ours v1.2": {"link.threshold": 0.2, "rounds": 3}}

    changed, added = points(cases, {'cases."Ours v1.2".link.threshold': 0.5, "cases.New": {"rounds": 2}})

    assert (changed.experiment.link.threshold, changed.experiment.rounds) == (0.5, 3)
    assert (added.case, added.experiment.rounds) == ("New", 2)


def test_a_name_is_no_part_of_a_run():
    run_classes()
    before = stored_folders()

    run_classes({"cases": {"Old": {}}})
    run_classes({"cases": {"New": {}, "Twin": {}}})

    assert stored_folders() == before
    assert list(airfed.load_results("out").table()["series"]) == ["New", "Twin"]


@pytest.mark.filterwarnings("ignore:.*some of the 4 seeds")
def test_later_seeds_join_a_case_but_the_runs_of_its_former_settings_do_not():
    run_classes({"cases": CASES, "sweep.seed": [0, 1]})
    run_classes({"cases": CASES, "rounds": 1})
    run_classes({"cases": CASES, "sweep.seed": [2, 3], "cases.Broadband.link.max_power": "-40 dBm"})

    with pytest.warns(airfed.AirfedWarning, match="5 stored runs outside the cases"):
        compared = airfed.load_results("out").compare("Zed")

    assert dict(zip(compared["case"], compared["seeds"], strict=True)) == {"Broadband": 2, "Error-free": 4}


def test_the_cases_move_with_their_folder_and_their_damage_costs_no_run():
    run_classes({"cases": CASES})
    shutil.move("out", "moved")
    assert [run.case for run in airfed.load_results("moved").runs] == list(CASES)
    [layout] = Path("moved/conclusions").glob("*.json")
    layout.write_text(layout.read_text().replace("Zed", "Abc"))

    with pytest.raises(airfed.InputError, match="Repeat the command"):
        airfed.load_results("moved")

    before = stored_folders("moved")
    run_classes({"cases": CASES}, "moved")
    assert [run.case for run in airfed.load_results("moved").runs] == list(CASES)
    assert stored_folders("moved") == before


def test_link_and_design_take_cases(tiny, cli_json):
    tiny.write_text(TINY + '[cases]\nZ = {}\nIdeal = { link = "ideal" }\nA = { link.channel.ports = 1 }\n')
    swarms = '--set=cases={Even={link.allocation="even-split"}, Ideal={link="ideal"}}'

    four, one = cli_json("link", tiny, "--symbols=300", "--out=figures")
    [design] = cli_json("design", "swarm", swarms)

    assert (four["case"], one["case"], one["point"], design["case"]) == ("Z", "A", {}, "Even")
    assert four["outage"] < one["outage"]
    assert cli_json("link", tiny, "--symbols=10", "--set=cases={}")[0]["case"] is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[cases]\nA = { link.treshold = 0.1 }", 'case "A"): link.treshold is not a setting'),
        ('[cases]\nA = "ideal"', "must be a table of changes"),
        ('[[cases]]\nname = "A"', "must be a table of names"),
        ('[cases]\n" " = {}', "needs a name"),
        ("[cases]\nA = { seed = 1 }", "cannot be paired"),
        ("[cases]\nA = { sweep.rounds = [1] }", "share the sweep"),
        ('[cases]\nA = { link.threshold = 1, "link.threshold" = 2 }', "twice"),
        ('[cases]\nA = {}\n[sweep]\n"link.treshold" = [1]', 'Did you mean "threshold"'),
        ("[cases]\nA = { rounds = 1 }\n[sweep]\nrounds = [1, 2]", "no effect on any case"),
        ('[cases]\nA = {}\nB = { model = "cifar-cnn" }', 'case "B"'),
        ('[cases]\nOurs = {}\n[[figure]]\norder = ["ours"]', 'Did you mean "Ours"'),
        ('[[figure]]\nx = "link.max_pwr"', 'Did you mean "link.max_power"'),
        ('[[figure]]\nlines = "case"', "no [cases]"),
        ('[[figure]]\nx = "max_power"', 'Did you mean "link.max_power"'),
        ('[[figure]]\nname = "search"', "own figures"),
        ('[figure]\ny = "test_loss"', "[[figure]]"),
        ('[[figure]]\nname = "../up"', "names a file"),
        ('[[figure]]\ncolours = { A = "reddish" }', "is not a colour"),
        ("[[figure]]\nxlabel = '$\\oops$'", "mathematics"),
    ],
)
def test_a_bad_case_or_figure_is_refused_before_any_run(tiny, cli, text, cause):
    tiny.write_text(TINY + text)

    result = cli("run", tiny, "--out=out")

    assert result.exit_code == 2 and cause in result.stderr, result.stderr
    assert not Path("out").exists()


def test_a_search_names_the_value_that_a_case_has_of_its_own():
    changes = {
        "cases": {"Pinned": {"link.threshold": 0.5}, "Swept": {}},
        "sweep": {"link.threshold": [0.1, 0.3]},
        "search": {"lowest": "link.max_power", "values": ["-60 dBm", "0 dBm"], "target": 0.8},
    }

    found = airfed.search(CLASSES, changes, out="out", progress=False)

    assert found.verdict().count("Pinned (threshold = 0.5)") == found.verdict().count("Pinned") == 4
    assert set(found.attempts().query("case == 'Pinned'")["link.threshold"]) == {0.5}
