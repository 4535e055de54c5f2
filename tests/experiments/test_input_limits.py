"""Settings past a limit are refused with their cause, by whichever way they come in."""

import functools
from pathlib import Path

import pytest
from support import expand
from torch import nn

import airfed
from airfed import InputError
from airfed.core import memory

BASE = {"data": "mnist-5k", "link": "ideal"}
DEEP = "limit of 50 levels"
LONG = "limit of 2,000 digits"
SETTINGS = {
    "lists": ("seed", "[" * 2000 + "]" * 2000, DEEP),
    "fewer lists": ("seed", "[" * 200 + "]" * 200, DEEP),
    "tables": ("link", "{a=" * 2000 + "1" + "}" * 2000, DEEP),
    "dotted key": ("a." * 20_000 + "a", "1", DEEP),
    "quoted key": ('"a" . ' * 20_000 + "a", "1", DEEP),
    "dotted key inside": ("link", "{" + "a." * 20_000 + "a=1}", DEEP),
    "digits": ("seed", "9" * 5000, LONG),
    "fewer digits": ("evaluate_every", "9" * 2001, LONG),
    "hexadecimal": ("seed", "0x" + "f" * 5000, LONG),
    "in a sweep": ("sweep.seed", "[0, 0o" + "7" * 9000 + "]", LONG),
    "axes": ("sweep", "{" + ", ".join(f"a{n}=[0, 1]" for n in range(15_000)) + "}", "limit of 10,000"),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_a_file_and_an_override_are_held_to_the_same_limits(cli, tiny, name):
    key, value, words = SETTINGS[name]
    Path("bad.toml").write_text(f"{key} = {value}")

    for result in (cli("run", "bad.toml"), cli("run", tiny, "--set", f"{key}={value}")):
        assert result.exit_code == 2
        assert words in result.stderr
        assert len(result.stderr) < 300


def test_a_huge_file_is_refused(tiny):
    tiny.write_text(tiny.read_text() + "#" * 10**7)

    with pytest.raises(InputError, match="limit of 10 MB"):
        airfed.run(tiny)


def nested(levels):
    return functools.reduce(lambda inner, _: {"a": inner}, range(levels), 1)


def holding_itself():
    table = {}
    table["a"] = table
    return table


@pytest.mark.parametrize(
    ("key", "make", "words"),
    [
        ("model", lambda: nested(5000), DEEP),
        ("model", holding_itself, DEEP),
        ("model", lambda: {"pretrain": holding_itself()}, DEEP),
        ("seed", lambda: -(10**5000), LONG),
        ("model", lambda: {10**5000: 1}, LONG),
        ("model", lambda: {"n_train": [10**5000]}, LONG),
        ("sweep", lambda: {"seed": range(10**5000, 10**5000 + 2)}, LONG),
        ("sweep", lambda: {"seed": range(10**30)}, "limit of 10,000 points"),
        ("sweep", lambda: {"model.n_train": range(10**30)}, "limit of 10,000 points"),
        ("model", lambda: {"widths": [0] * (10**7 + 1)}, "limit of 10,000,000 values"),
    ],
)
def test_python_is_held_to_the_limits_too(key, make, words):
    for table, overrides in ((BASE | {key: make()}, {}), (BASE, {key: make()})):
        with pytest.raises(InputError, match=f"experiment: .*{words}"):
            airfed.run(table, overrides)


def test_an_index_of_many_digits_is_refused():
    with pytest.raises(InputError, match="are 0 to 4"):
        airfed.design("swarm", {f"link.followers.{'9' * 5000}.position": [1, 1]})


def network(**settings):
    return nn.Linear(4, 2)


def test_settings_inside_the_limits_reach_the_users_code():
    settings = {"deep": nested(48), "prime": 10**2000 - 1}

    [point] = expand(BASE | {"model": {"kind": network} | settings}, {}, "", Path())

    assert point.experiment.model.settings == settings


def test_a_sweep_whose_settings_would_not_fit_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 10**9)
    table = BASE | {"model": {"kind": network, "widths": [0] * 100_000}, "sweep": {"seed": range(10_000)}}

    with pytest.raises(InputError, match=r"10,000 points would take about .* GB of memory"):
        airfed.run(table)
