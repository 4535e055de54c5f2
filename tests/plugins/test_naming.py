"""Unlike plug-ins never share a run, and like ones always do."""

import functools
import importlib
import json
import operator
import sys
import threading
import types
from pathlib import Path

import numpy as np
import pytest
import scipy.special
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import numbers, run_small
from torch import nn

import airfed
from airfed.models.catalogue import MODELS
from airfed.plugins import libraries
from airfed.schemes.catalogue import LINKS

CALLABLES = {
    "tanh": np.tanh,
    "sign": np.sign,
    "add.reduce": np.add.reduce,
    "add.accumulate": np.add.accumulate,
    "multiply.reduce": np.multiply.reduce,
    "mean": np.mean,
    "median": np.median,
    "erf": scipy.special.erf,
    "erfc": scipy.special.erfc,
    "torch.tanh": torch.tanh,
    "torch.sign": torch.sign,
    "Tensor.tanh": torch.Tensor.tanh,
    "Tensor.sign": torch.Tensor.sign,
    "relu": nn.functional.relu,
    "gelu": nn.functional.gelu,
    "ReLU": nn.ReLU,
    "Tanh": nn.Tanh,
    "min": min,
    "max": max,
    "first": operator.itemgetter(0),
    "second": operator.itemgetter(1),
    "float32": np.float32,
    "float64": np.float64,
    "torch.float32": torch.float32,
    "torch.float64": torch.float64,
}


class Box:
    def __init__(self, content):
        self.content = content

    def get(self):
        return self.content


class Slotted:
    __slots__ = ("content",)

    def __init__(self, content):
        self.content = content


def with_default(value):
    return lambda held=value: held


WRAPPERS = {
    "list": list,
    "tuple": tuple,
    "dict": lambda parts: dict(enumerate(parts)),
    "object": Box,
    "slots": Slotted,
    "method": lambda parts: Box(parts).get,
    "partial": lambda parts: functools.partial(max, *parts),
    "closure": lambda parts: lambda: parts,
    "default": with_default,
}
LEAVES = {
    "int": int,
    "float": float,
    "text": str,
    "bytes": lambda number: str(number).encode(),
    "set": lambda number: {number, "x"},
    "scalar": np.float32,
    "array": lambda number: np.array([number, 0.0]),
    "column": lambda number: np.array([[number], [0.0]]),
    "middle of a long array": lambda number: np.r_[np.zeros(2_000), number, np.zeros(2_000)],
    "tensor": lambda number: torch.tensor([number, 0.0]),
    "layer": lambda number: nn.LeakyReLU(number),
    "generator": np.random.default_rng,
    "class": lambda number: type("Made", (), {"value": number, "__module__": "builtins"}),
    "configured class": lambda number: type("Made", (), {"model_config": number}),
    "library's wrapper": lambda number: torch.vmap(torch.norm, in_dims=number),
    "code": lambda number: eval(f"lambda x: x + {number}"),
}

recipes = st.recursive(
    st.sampled_from(sorted(CALLABLES))
    | st.tuples(st.sampled_from(sorted(LEAVES)), st.sampled_from([1, 2, 11, 12])),
    lambda inner: st.tuples(st.sampled_from(sorted(WRAPPERS)), st.lists(inner, max_size=3)),
    max_leaves=4,
)
"""Unequal recipes give values that a plug-in can tell apart."""


def build(recipe):
    if isinstance(recipe, str):
        return CALLABLES[recipe]
    kind, content = recipe
    return LEAVES[kind](content) if kind in LEAVES else WRAPPERS[kind]([build(part) for part in content])


def link_holding(value):
    def link(updates, weights, round_):
        return weights @ updates if value else None

    return link


def name_of(value):
    plugin = LINKS.make(link_holding(value))
    assert plugin.unseen is None
    return plugin.identity()["source"]


@settings(max_examples=60)
@given(st.lists(recipes, min_size=2, max_size=6, unique_by=repr))
@example([("tuple", [("int", 1), ("int", 12)]), ("tuple", [("int", 11), ("int", 2)])])
@example([("list", [("list", ["min"]), "max"]), ("list", [("list", ["min", "max"])])])
def test_unlike_plugins_never_share_a_name_and_like_ones_do(several):
    names = [name_of(build(recipe)) for recipe in several]

    assert len(set(names)) == len(several)
    assert names == [name_of(build(recipe)) for recipe in several]


def test_every_leaf_has_a_name_of_its_own_in_every_wrapper():
    leaves = [*CALLABLES, *((kind, number) for kind in LEAVES for number in (1, 2))]
    all_recipes = [(wrapper, [leaf]) for wrapper in WRAPPERS for leaf in leaves]

    assert len({name_of(build(recipe)) for recipe in all_recipes}) == len(all_recipes)


def test_a_sweep_over_closures_gives_each_its_own_numbers():
    def scaled(top, bottom):
        return lambda updates, weights, round_: top / bottom * (weights @ updates)

    swept = run_small({"sweep.link": [scaled(1, 12), scaled(11, 2)]}).runs

    assert numbers(swept[1]) == numbers(run_small({"link": scaled(11, 2)}, "alone").runs[0])
    assert swept[0].final != swept[1].final


LINK = "def link(updates, weights, round_):\n    return 0.5 * (weights @ updates)\n"


def test_comments_docstrings_and_layout_retrain_nothing():
    Path("mine.py").write_text(LINK)
    first = run_small({"link": "mine:link"}).runs[0]
    Path("mine.py").write_text(
        '"""Mine."""\n\n# Halved.\ndef link(updates, weights,\n         round_):\n'
        '    """Send half."""\n    return (0.5 * (weights@updates))  # Why not?\n'
    )

    again = run_small({"link": "mine:link"}).runs[0]

    assert (again.folder, again.rows) == (first.folder, first.rows)


def test_an_edit_of_an_installed_plugin_gives_a_new_run(tmp_path, monkeypatch):
    site = tmp_path / "site-packages"
    site.mkdir()
    folders = libraries._library_folders()
    monkeypatch.setattr(libraries, "_library_folders", lambda: [*folders, str(site)])
    monkeypatch.syspath_prepend(site)

    def final_with(source):
        (site / "installed_scheme.py").write_text(source)
        return run_small({"link": "installed_scheme:link"}).runs[0].final

    try:
        assert final_with(LINK) != final_with(LINK.replace("0.5", "0.25"))
    finally:
        sys.modules.pop("installed_scheme", None)


@pytest.mark.parametrize("layers", [("ReLU()", "Tanh()"), ("LeakyReLU(0.1)", "LeakyReLU(0.2)")])
def test_a_model_counts_by_the_layers_that_its_constructor_builds(layers):
    Path("mine.py").write_text(
        "from torch import nn\n\ndef net():\n    layer = eval('nn.' + open('layer.txt').read(), {'nn': nn})\n"
        "    return nn.Sequential(nn.Linear(2, 3), layer, nn.Linear(3, 1))\n"
    )

    def identity_with(layer):
        Path("layer.txt").write_text(layer)
        return json.dumps(MODELS.make("mine:net").identity())

    first, second = layers
    assert identity_with(first) == identity_with(first) != identity_with(second)


def test_what_cannot_be_looked_into_is_trained_anew_with_a_warning():
    def halves():
        while True:
            yield 0.5

    link = link_holding(halves())

    with pytest.warns(airfed.AirfedWarning, match="generator, whose content cannot be seen"):
        first, again = (run_small({"link": link, "sweep.seed": [0, 1]}) for _ in range(2))

    assert first.runs[0].folder != again.runs[0].folder
    assert list(again.table()["seeds"]) == [2]
    assert list(airfed.load_results("out").table()["seeds"]) == [2, 2]


def test_a_lock_does_not_keep_a_run_from_being_reused():
    first, again = (run_small({"link": link_holding(threading.Lock())}).runs[0] for _ in range(2))

    assert again.rows == first.rows


def test_a_helper_that_hides_one_of_pythons_modules_counts_by_its_code(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.delitem(sys.modules, "trace", raising=False)

    def name_with(source):
        Path("trace.py").write_text(source)
        try:
            return name_of(importlib.import_module("trace").link)
        finally:
            del sys.modules["trace"]

    assert name_with(LINK) != name_with(LINK.replace("0.5", "0.25"))


def test_a_function_that_looks_a_name_up_in_its_own_module_counts_with_all_of_it(monkeypatch):
    def name_with(gain):
        module = types.ModuleType("notebook")
        monkeypatch.setitem(sys.modules, "notebook", module)
        exec(f"import sys\nGAIN = {gain}\nf = lambda: getattr(sys.modules[__name__], 'GAIN')", vars(module))
        return name_of(module.f)

    assert name_with(1) != name_with(2)


def test_a_ufunc_made_at_run_time_is_never_taken_for_another():
    assert LINKS.make(link_holding(np.frompyfunc(lambda x: 2 * x, 1, 1))).unseen == "ufunc"


class Momentum:
    def __init__(self):
        self.velocity = 0

    def aggregate(self, updates, weights, round_):
        self.velocity = 0.5 * self.velocity + weights @ updates
        return self.velocity


def drawing_rule():
    generator = np.random.default_rng(0)
    return lambda candidates: generator.integers(1, size=candidates.cost.shape[:2]) * int(generator.random())


@pytest.mark.parametrize(
    ("changes", "noted"),
    [
        ({"link": Momentum}, True),
        ({"link.port_rule": drawing_rule(), "link.channel.ports": 2}, True),
        ({"link": link_holding(1)}, False),
    ],
)
def test_a_plugin_that_keeps_state_gets_a_note(changes, noted):
    notes = run_small(changes).runs[0].notes

    assert any("changed a value of its own" in note for note in notes) == noted
