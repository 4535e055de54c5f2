from pathlib import Path

import pytest
from support import PAPER, expand

from airfed.experiments.identity import Identity
from airfed.experiments.reading import parse_override, read_toml
from airfed.links.base import Plan


def points(path, *overrides):
    return expand(read_toml(path), dict(map(parse_override, overrides)), path.name, Path())


def name(path, *overrides):
    return Identity.of(points(path, *overrides)[0].experiment, "data", Plan(None)).name


@pytest.mark.parametrize(
    ("typed", "watts"),
    [
        *((text, 10**-3.5) for text in ("-5 dBm", "-5dBm", "−5 dBm", "-5 dbm", "-5\u2009dBm", "-35 dBW")),
        ("0.3 mW", 3e-4),
        ("300 µW", 3e-4),
        ("3e-4W", 3e-4),
    ],
)
def test_a_power_is_read_as_people_type_it(tiny, typed, watts):
    assert points(tiny, f"link.max_power={typed}")[0].experiment.link.max_power == pytest.approx(watts)


def test_a_byte_order_mark_and_windows_line_ends_change_nothing(tiny):
    clean = name(tiny)
    tiny.write_bytes(b"\xef\xbb\xbf" + tiny.read_bytes().replace(b"\n", b"\r\n"))

    assert name(tiny) == clean


def test_a_runs_name_follows_its_meaning_and_does_not_change_by_accident(tiny):
    same = (
        "link.max_power=-35 dBW",
        "link.noise_power=10 nW",
        "rounds=99",
        "link.port_rule=fewest-truncated",
        "seed=0",
    )
    other = ("seed=1", "link.port_rule=robust", "link.channel.kind=jakes", "training.local_steps=3")

    assert name(tiny) == name(tiny, *same)
    assert name(tiny, *(f"link.{key}={value}" for key, value in PAPER.items())) == "7bc0d45efbc4ad36"
    assert len({name(tiny), *(name(tiny, change) for change in other)}) == 5


def test_a_sweep_is_the_product_of_its_axes_however_they_are_written(tiny):
    tiny.write_text(tiny.read_text() + "[sweep]\nseed = [0, 1]\nlink.channel.ports = [1, 2, 3]\n")

    swept = points(tiny)

    assert [(p.experiment.seed, p.experiment.link.channel.ports) for p in swept[2:4]] == [(0, 3), (1, 1)]
    assert swept[-1].values == {"seed": 1, "link.channel.ports": 3}
    assert [point.values for point in points(tiny, "link.channel.ports=9")] == [{"seed": 0}, {"seed": 1}]
    assert len(points(tiny, 'link.channel={kind="jakes", ports=9}')) == 2
    assert len(points(tiny, "sweep={}")) == 1
    assert len(points(tiny, "sweep.seed=[1, 2, 3]")) == 9


def test_a_key_inside_a_swept_table_is_not_overwritten(tiny):
    channels = 'sweep={"link.channel"=["jakes", {kind="reference-port", ports=2}]}'

    swept = points(tiny, channels, "link.channel.ports=7")

    assert [(c.kind, c.ports) for c in (p.experiment.link.channel for p in swept)] == [
        ("jakes", 7),
        ("reference-port", 7),
    ]


def test_a_table_with_another_kind_leaves_out_the_keys_that_it_lacks(tiny):
    assert points(tiny, 'link={kind="ideal"}')[0].experiment.link.identity() == {"kind": "ideal"}


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("link.max_power=5", ["link.max_power = 5 needs a unit", '"5 dBm"']),
        ("link.max_power=5 MW", ['unknown unit "MW"', "mW"]),
        ("link.max_power=5 Hz", ['unknown unit "Hz"']),
        ("link.max_power=0,3 mW", ["decimal point"]),
        ("link.max_power=-1 W", ["above zero"]),
        ("link.max_power=9999 dBm", ["limits"]),
        ("link.treshold=1", ["link.treshold", '"threshold"']),
        ("link.threshold=nan", ["link.threshold = nan"]),
        ("round=1", ['"rounds"']),
        ("rounds=true", ["rounds = true", "integer"]),
        ("rounds=0", ["rounds = 0"]),
        ("rounds.x=1", ["rounds = 4 is not a table"]),
        ("link.channel.kind=jake", ['link.channel.kind = "jake"', '"jakes"']),
        ("link.port_rule=best", ['link.port_rule = "best"', "robust"]),
        ("link={}", ["link.kind is missing"]),
        ("link.channel.ports=1000000000", ["link.channel.ports", "limit of 2,000"]),
        ("training.batch_size=all", ["training.batch_size", '"full"']),
        ("data.devices=4001", ["4,001", "4,000"]),
        ("model=cifar-cnn", ["model.kind", '"lenet"']),
        ('data={kind="mnist", path="nowhere"}', ["data.path", "nowhere", "mnist-5k"]),
        ('data={kind="cifar10", path="."}', ["data_batch_1"]),
        ("sweep.seed=3", ['sweep."seed" = 3', "list"]),
        ("sweep.seed=[0, -1]", ["seed = -1"]),
        (f"sweep={{{', '.join(f'{key}={list(range(1000))}' for key in 'abc')}}}", ["limit of 10,000"]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_setting_is_refused_before_any_work(cli, tiny, override, words):
    result = cli("run", tiny, "--set", override, "--out", "out", "--json")

    assert (result.exit_code, result.stdout) == (2, "")
    assert all(word in result.stderr for word in ["tiny.toml", *words]), result.stderr
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"rounds = 0,5", "line 1"), ("rounds = 5".encode("utf-16"), "UTF-8"), (b"", "data is missing")],
)
def test_a_bad_file_is_refused(cli, tiny, content, words):
    tiny.write_bytes(content)

    result = cli("run", tiny)

    assert result.exit_code == 2
    assert words in result.stderr
