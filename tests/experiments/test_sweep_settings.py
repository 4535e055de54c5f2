"""A point gets the settings that were written for it, or the user is told."""

import copy
import warnings
from pathlib import Path

import numpy as np
import pytest
from pydantic import ConfigDict
from support import ROOT
from torch import nn

from airfed import AirfedWarning, InputError
from airfed.experiments.reading import read_toml
from airfed.experiments.sweep import expand
from airfed.papers import bundled, fair_fl
from airfed.radio.fading import Jakes

LINK = {
    "kind": "over-the-air",
    "max_power": "0 dBm",
    "noise_power": "-40 dBm",
    "subcarriers": 64,
    "threshold": 0.3,
    "channel": {"kind": "jakes", "ports": 4},
}
BASE = {"data": {"kind": "mnist-5k", "devices": 3}, "training": {"momentum": 0.5}, "link": LINK}
COTAF = {"kind": "cotaf", "max_power": "0 dBm"}
X = (np.arange(80).reshape(20, 4) * 3).astype(np.uint8)
Y = np.arange(20) % 2


def experiments(table, overrides=None):
    return [point.experiment for point in expand(table, overrides or {}, "mine.toml", Path.cwd())]


def dropped(table, overrides=None):
    """Return the keys that the one warning names."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", AirfedWarning)
        experiments(table, overrides)
    if not caught:
        return []
    [warning] = caught
    lists = str(warning.message).partition(". To keep")[0].split("; ")
    return [key for one in lists for key in one.partition("stand in for ")[2].split(", ")]


def network(width=4, pretrain=None, layers_to_train=None):
    return nn.Linear(width, 2)


def test_swept_links_meet_the_defaults_and_one_warning_names_what_they_lost():
    sweep = {"link": [COTAF, COTAF | {"kind": "broadband"}, "ideal"], "seed": [0, 1]}

    with pytest.warns(AirfedWarning) as caught:
        first, *_ = experiments(BASE | {"sweep": sweep})

    assert (first.link.channel.kind, first.link.noise_power) == ("reference-port", 1e-8)
    [message] = [str(warning.message) for warning in caught]
    assert message.startswith('mine.toml: sweep."link" replaces that table whole')
    assert "for link.channel.kind, link.channel.ports, link.noise_power. To keep" in message


@pytest.mark.parametrize(
    ("overrides", "keys"),
    [
        ({"sweep.link": ["ideal"]}, []),
        ({"sweep.link": [LINK | {"noise_power": "-30 dBm"}]}, []),
        ({"sweep.link": [COTAF | {"channel": "jakes", "noise_power": "0 W"}]}, ["link.channel.ports"]),
        ({"sweep.link": [COTAF], "sweep.link.channel": [LINK["channel"]]}, ["link.noise_power"]),
        ({"sweep.link": [COTAF], "link.channel": LINK["channel"], "link.noise_power": "-40 dBm"}, []),
        ({"sweep.link.channel": ["jakes", "reference-port"]}, ["link.channel.ports"]),
        ({"sweep.link.channel": [{"ports": 1}, {"ports": 9}]}, ["link.channel.kind"]),
        ({"sweep.link.channel": ["jakes"], "sweep.link.channel.ports": [1, 2]}, []),
        ({"sweep.link.channel": [Jakes(ports=7)]}, []),
        ({"sweep.link.channel.ports": [1, 2], "link.threshold": 0.1}, []),
        ({"sweep.data": ["mnist-5k", "mnist"]}, ["data.devices"]),
        (
            {"sweep.training": [{"local_steps": 1}], "sweep.data": ["mnist"]},
            ["training.momentum", "data.devices"],
        ),
        ({"link": "ideal"}, []),
        ({"link": COTAF | {"channel": LINK["channel"]}}, ["link.noise_power"]),
        ({"training.proximal": 1.0, "training": {"momentum": 0.9}}, ["training.proximal"]),
    ],
)
def test_only_the_keys_that_a_point_has_and_holds_at_another_value_are_named(overrides, keys):
    assert dropped(BASE, overrides) == keys


@pytest.mark.parametrize(
    ("written", "keys"),
    [
        ({"noise_power": "10 nW", "port_rule": "strongest"}, []),
        ({"threshold": 0.003, "port_rule": "robust"}, ["link.port_rule.kind", "link.threshold"]),
        ({"path_loss": {"gains": ["0 dB"] * 3}}, ["link.path_loss"]),
        ({"channel": Jakes(ports=7)}, ["link.channel.kind", "link.channel.ports"]),
    ],
)
def test_a_dropped_value_is_compared_by_its_meaning(written, keys):
    assert dropped(BASE | {"link": written}, {"sweep.link": [COTAF]}) == keys


def test_a_dropped_key_of_the_users_own_code_is_named():
    table = BASE | {"model": {"kind": network, "width": 9}}

    assert dropped(table, {"sweep.model": [{"kind": network}]}) == ["model.width"]
    assert dropped(table, {"sweep.model": ["linear"]}) == []


def test_a_dropped_value_of_the_users_own_type_stops_nothing():
    class Masked(Jakes):
        model_config = ConfigDict(arbitrary_types_allowed=True)
        mask: slice = slice(None)

    table = BASE | {"link": COTAF | {"channel": {"kind": Masked, "mask": slice(2)}}}

    assert dropped(table, {"sweep.link.channel": [Masked]}) == ["link.channel.mask"]


def test_a_dropped_key_of_a_table_in_a_list_is_named():
    table = read_toml(bundled.FOLDER / "swarm.toml")
    follower = table["link"]["followers"][1].copy()
    del follower["interferers"]

    assert dropped(table, {"sweep.link.followers.1": [follower]}) == ["link.followers.1.interferers"]


@pytest.mark.filterwarnings("error::airfed.AirfedWarning")
def test_no_bundled_experiment_and_no_example_warns():
    for name in bundled.experiments():
        assert bundled.points(name, {})
    assert bundled.points("fair-fl-mnist", fair_fl._QUICK_MNIST)
    assert bundled.points("fair-fl-cifar10", fair_fl._QUICK_CIFAR | fair_fl._HIGH_THRESHOLD)
    for path in (ROOT / "examples").rglob("*.toml"):
        assert expand(read_toml(path), {}, path.name, path.parent)


def test_a_table_whose_key_ends_in_train_is_each_points_own():
    model = {"kind": network, "pretrain": {"epochs": 1}, "layers_to_train": [0, 1]}
    table = BASE | {"model": model, "sweep": {"model.pretrain.epochs": [2, 3]}}
    overrides = {"model.layers_to_train.0": 7}
    before = copy.deepcopy(table)

    settings = [experiment.model.settings for experiment in experiments(table, overrides)]

    assert [one["pretrain"] for one in settings] == [{"epochs": 2}, {"epochs": 3}]
    assert [one["layers_to_train"] for one in settings] == [[7, 1], [7, 1]]
    assert settings[0]["layers_to_train"] is not settings[1]["layers_to_train"]
    assert table == before


def test_code_that_changes_its_settings_changes_neither_other_points_nor_the_callers():
    def greedy(pretrain):
        return nn.Linear(pretrain["widths"].pop(), 2)

    pretrain = {"widths": [4]}

    assert (
        len(experiments(BASE | {"model": {"kind": greedy, "pretrain": pretrain}}, {"sweep.seed": [0, 1]}))
        == 2
    )
    assert pretrain == {"widths": [4]}


@pytest.mark.parametrize("train", [(X, Y), [X, Y], [[[0.5] * 600] * 20, Y.tolist()]])
def test_samples_are_not_copied_and_so_are_loaded_once(train):
    table = BASE | {"data": {"kind": "arrays", "train": train}, "sweep": {"seed": [0, 1]}}

    first, second = experiments(table)

    assert first.data.train is second.data.train is train
    assert first.data.load() is second.data.load()


def test_setting_a_part_of_the_samples_leaves_the_callers_list_whole():
    train = [X, Y]

    [experiment] = experiments(BASE | {"data": {"kind": "arrays", "train": train}}, {"data.train.1": 1 - Y})

    assert experiment.data.train[1] == (1 - Y).tolist()
    assert train[1] is Y


@pytest.mark.parametrize(
    "overrides", [{"sweep.data.train": [(X, Y)]}, {"sweep.data": ["arrays"], "data.train": (X, Y)}]
)
def test_samples_keep_their_type_in_a_sweep(overrides):
    [plain] = experiments(BASE | {"data": {"kind": "arrays", "train": (X, Y)}})

    [swept] = experiments(BASE | {"data": "arrays"}, overrides)

    assert swept.data.load().train.inputs.max() < 1
    assert swept.data.load().digest == plain.data.load().digest


def test_a_key_that_ends_in_train_is_swept_over_a_range():
    swept = experiments(BASE | {"model": {"kind": network}}, {"sweep.model.pretrain": range(2)})

    assert [experiment.model.settings for experiment in swept] == [{"pretrain": 0}, {"pretrain": 1}]


@pytest.mark.parametrize("nested", [{"link": {"channel": {"ports": [3]}}}, {"link": {"channel.ports": [3]}}])
def test_an_axis_that_is_given_twice_is_refused(nested):
    sweep = {"link.channel.ports": [1, 2]} | nested

    for table, overrides in ((BASE | {"sweep": sweep}, {}), (BASE, {"sweep": sweep})):
        with pytest.raises(InputError, match=r"mine\.toml: link\.channel\.ports is swept twice"):
            experiments(table, overrides)


def test_keys_that_would_merge_are_refused():
    with pytest.raises(InputError, match=r"model\.width\.1 is given twice"):
        experiments(BASE | {"model": {"kind": network, "width": {1: 2, "1": 3}}})
