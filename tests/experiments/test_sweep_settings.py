"""A point gets the settings that were written for it."""

import copy
import re
from collections import UserDict, UserList, deque
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import expand
from torch import nn

import airfed
from airfed import InputError
from airfed.api.sources import read_sweep
from airfed.experiments.dotted import look_up
from airfed.experiments.reading import read_toml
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


def values(key, table, overrides=None):
    return [look_up(one.model_dump(mode="json"), key) for one in experiments(table, overrides)]


def network(width=4, pretrain=None, layers_to_train=None):
    return nn.Linear(width, 2)


@pytest.mark.parametrize(
    "overrides",
    [
        {"link": "cotaf"},
        {"link.kind": "cotaf"},
        {"sweep.link": ["cotaf"]},
        {"sweep.link": [{"max_power": "0 dBm", "kind": "cotaf"}]},
        {"sweep.link.kind": ["cotaf"]},
        {"cases": {"A": {"link": "cotaf"}}},
        {"cases": {"A": {"link": {"kind": "cotaf"}}}},
    ],
)
def test_a_new_kind_keeps_the_written_keys_that_it_has_however_it_is_given(overrides):
    [expected] = experiments(BASE | {"link": LINK | {"kind": "cotaf"}})

    assert experiments(BASE | {"link": LINK | {"kind": "digital", "bits": 2}}, overrides) == [expected]


@pytest.mark.parametrize(
    ("overrides", "key", "expected"),
    [
        ({"sweep.link": ["ideal", "cotaf"]}, "link.noise_power", [None, "-40 dBm"]),
        ({"sweep.link": [COTAF | {"channel": "block"}]}, "link.channel.ports", [4]),
        ({"sweep.link.channel": ["jakes", "reference-port"]}, "link.channel.ports", [4, 4]),
        ({"sweep.link.channel": [{"ports": 1}, {}]}, "link.channel.kind", ["jakes", "jakes"]),
        ({"sweep.link.channel": [Jakes()]}, "link.channel.ports", [1]),
        ({"link.channel": Jakes(ports=7), "sweep.link.channel.kind": ["block"]}, "link.channel.ports", [7]),
        ({"sweep.data": ["mnist-5k", "mnist"]}, "data.devices", [3, 3]),
        ({"sweep.training": [{"local_steps": 1}]}, "training.momentum", [0.5]),
        ({"sweep.link.channel.kind": ["jakes"], "link.channel": "block"}, "link.channel.kind", ["block"]),
        ({"sweep.link": [{"threshold": 0.1}], "link.threshold": 0.2}, "link.threshold", [0.2]),
    ],
)
def test_a_change_is_laid_over_the_written_table_key_by_key(overrides, key, expected):
    assert values(key, BASE, overrides) == expected


def test_a_swept_table_in_a_list_keeps_its_other_keys():
    table = read_toml(bundled.FOLDER / "swarm.toml")
    [written] = values("link.followers.1", table)

    [swept] = values("link.followers.1", table, {"sweep.link.followers.1": [{"position": [-70, 70]}]})

    assert written["interferers"] and swept == written | {"position": [-70, 70]}


def test_a_table_is_switched_on_by_any_table_and_off_by_none():
    table = BASE | {"link": LINK | {"coherence": "round", "sounding": "none"}}

    with pytest.raises(InputError, match="every is missing"):
        experiments(table, {"cases": {"A": {"link.sounding": {}}}})
    assert values("link.sounding.every", table, {"sweep.link.sounding": ["none", {"every": 3}]}) == [None, 3]


def test_a_plugin_keeps_the_written_keys_that_it_takes():
    class Masked(Jakes):
        masked: int = 0

    def narrow(width=2):
        return nn.Linear(width, 2)

    Path("built.py").write_text("from torch import nn\nmodel = nn.Linear(4, 2)")
    table = BASE | {"model": {"kind": network, "width": 9, "pretrain": {"epochs": 1}}}
    models = [network, narrow, "linear", "built:model", nn.Linear(4, 2)]

    assert values("model.width", table, {"sweep.model": models}) == [9, 9, None, None, None]
    assert values("link.channel.ports", table, {"sweep.link.channel": [Masked]}) == [4]
    assert values("model.pretrain", table, {"sweep.model.pretrain": [{"steps": 2}]}) == [{"steps": 2}]


@pytest.mark.parametrize(
    ("written", "overrides", "key"),
    [
        ({"treshold": 0.1}, {"sweep.link": ["cotaf", "ideal"]}, "treshold"),
        ({"bits": 2}, {"link": "cotaf"}, "bits"),
        ({"kind": "digital", "bits": 2}, {"sweep.link": [COTAF | {"bits": 1}]}, "bits"),
        ({"kind": "digital"}, {"cases": {"A": {"link.bits": 1, "link.kind": "cotaf"}}}, "bits"),
    ],
)
def test_a_new_kind_hides_no_wrong_key(written, overrides, key):
    with pytest.raises(InputError, match=f"link.{key} is not a setting"):
        experiments(BASE | {"link": LINK | written}, overrides)


def test_an_override_that_is_a_table_is_laid_over_the_written_one():
    [one] = experiments(BASE, {"link": COTAF, "training": {"local_steps": 1}})

    assert (one.link.kind, one.link.channel.ports, one.link.noise_power.text) == ("cotaf", 4, "-40 dBm")
    assert (one.training.local_steps, one.training.momentum) == (1, 0.5)


def test_an_override_that_is_an_empty_table_returns_its_keys_to_their_defaults():
    [one] = experiments(BASE, {"training": {}, "training.local_steps": 1})

    assert (one.training.local_steps, one.training.momentum) == (1, 0)


def test_the_name_of_a_bundled_experiment_means_the_users_copy_of_it():
    file = airfed.init("quickstart")
    bundled_rounds = read_sweep("quickstart", {}).points()[0].experiment.rounds
    file.write_text(re.sub(r"(?m)^rounds = \d+", "rounds = 7", file.read_text()))

    assert read_sweep("quickstart", {}).points()[0].experiment.rounds == 7 != bundled_rounds


@pytest.mark.parametrize(
    "listed",
    [UserList([1, 2]), deque([1, 2]), range(1, 3), np.arange(1, 3), pd.Series([1, 2]), torch.arange(1, 3)],
)
def test_any_sequence_is_an_axis_in_any_mapping(listed):
    axes = UserDict({"link": UserDict({"channel.ports": listed})})

    for table, overrides in ((UserDict(BASE, sweep=axes), {}), (BASE, UserDict(sweep=axes))):
        assert values("link.channel.ports", table, overrides) == [1, 2]


def test_any_sequence_is_a_list_of_settings_but_a_data_set_stays_whole():
    class Pairs(UserList, torch.utils.data.Dataset):
        pass

    overrides = {"link.path_loss.gains": UserList(["0 dB"] * 3), "figure": UserList([UserDict(y="loss")])}
    [experiment] = experiments(BASE | {"data": Pairs(zip(X, Y, strict=True))})

    assert values("link.path_loss.gains", BASE, overrides) == [["0 dB"] * 3]
    assert len(experiment.data.load().train) > 10


@pytest.mark.parametrize(
    ("case", "key", "swept", "used"),
    [
        ({}, "link.max_power", "1 mW", "1 mW"),
        ({}, "link.round_time", "none", "none"),
        ({}, "link.channel", "block", "block"),
        ({"link.max_power": "20 dBm"}, "link.max_power", "1 mW", "20 dBm"),
        ({"link": "ideal"}, "link.max_power", "1 mW", None),
        ({"link.kind": "cotaf"}, "link", "broadband", "cotaf"),
        (
            {"link.channel.ports": 2},
            "link.channel",
            {"kind": "block", "ports": 8},
            {"kind": "block", "ports": 2},
        ),
        ({"data": "mnist"}, "data.path", "../files/", "../files/"),
    ],
)
def test_a_point_tells_the_value_that_it_uses(case, key, swept, used):
    cases = {"Own": case} | ({} if "data" in case else {"Other": {}})

    point, *_ = expand(BASE | {"cases": cases, "sweep": {key: [swept]}}, {}, "mine.toml", Path.cwd())

    assert point.used == {key: used}


def test_an_override_inside_a_swept_table_shows_in_the_swept_value():
    table = BASE | {"sweep": {"link": [{"kind": "cotaf", "threshold": 0.1}]}}

    [point] = expand(table, {"link.threshold": 0.5}, "mine.toml", Path.cwd())

    assert point.values == {"link": {"kind": "cotaf", "threshold": 0.5}}


def test_no_bundled_experiment_and_no_example_warns(examples):
    for name in bundled.experiments():
        assert bundled.points(name, {})
    assert bundled.points("fair-fl-mnist", fair_fl._QUICK_MNIST)
    assert bundled.points("fair-fl-cifar10", fair_fl._QUICK_CIFAR | fair_fl._HIGH_THRESHOLD)
    for path in examples.rglob("*.toml"):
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


@pytest.mark.parametrize("train", [(X, Y), [X, Y], ([[0.5] * 600] * 20, Y.tolist())])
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
