"""The user's own models, data, partitions, channels, rules and links."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import Awkward, numbers, run_small
from torch import nn
from torch.utils.data import TensorDataset

import airfed
from airfed import extend, testing
from airfed.data.partitions import PARTITIONS
from airfed.engine import driver
from airfed.radio.port_rules import PORT_RULES

RULE = "def choose(candidates, scale=1):\n    return (scale * candidates.cost).argmin(axis=2)\n"
RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 4)).astype("f4")
Y = (X[:, 0] > 0).astype(int)
ARRAYS = {"kind": "arrays", "train": (X[:90], Y[:90]), "test": (X[90:], Y[90:]), "devices": 3}


def run(experiment, out="out", **overrides):
    return airfed.run(experiment, overrides, out=out, progress=False).runs[0]


def test_a_rule_that_copies_robust_gives_its_result(tiny):
    Path("mine.py").write_text(RULE)
    built_in = numbers(run(tiny, **{"link.port_rule": "robust"}))

    for rule in ("mine:choose", lambda candidates: extend.Robust().choose(candidates)):
        copied = numbers(run(tiny, **{"link.port_rule": rule}))
        assert copied[2] == built_in[2]
        assert [row["relative_noise"] for row in copied[1]] == [row["relative_noise"] for row in built_in[1]]


def test_a_changed_source_or_helper_is_a_new_run_and_a_series_of_its_own(tiny):
    Path("mine.py").write_text("from parts.helper import choose\n")
    Path("parts").mkdir()

    def with_helper(source):
        Path("parts/helper.py").write_text(source)
        return run(tiny, rounds=1, **{"link.port_rule": "mine:choose"})

    first, changed, again = map(with_helper, (RULE, RULE.replace("argmin", "argmax"), RULE))

    assert first.folder == again.folder != changed.folder
    assert changed.rows[0]["inversion_cost"] > first.rows[0]["inversion_cost"]
    assert airfed.load_results("out").table()["series"].nunique() == 2


def test_an_object_is_the_same_run_in_another_process_until_a_value_that_it_uses_changes(tiny):
    script = f"""
import sys, airfed, torch
from airfed import extend
SCALE = float(sys.argv[1])

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(784, 10)

    def forward(self, x):
        return self.layer(x.flatten(1))

class Link(extend.RadioLink):
    def aggregate(self, updates, weights, round_):
        return SCALE * weights @ updates

changes = {{"model": Net, "link": {{"kind": Link, "max_power": "1 W"}}, "sweep.seed": [0, 1], "rounds": 1}}
for one in airfed.run({str(tiny)!r}, changes, workers=int(sys.argv[2]), progress=False).runs:
    print(one.status, one.folder.name, one.error)
"""

    first, again, changed = (
        subprocess.run(
            [sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True
        ).stdout
        for arguments in (("1", "2"), ("1", "1"), ("2", "1"))
    )

    assert first.count("completed") == 2 and first == again != changed


@pytest.mark.parametrize(
    ("source", "setting", "status", "message"),
    [
        (RULE, "mien:choose", 2, 'Did you mean "mine"'),
        (RULE, "mine:chose", 2, 'Did you mean "choose"'),
        (RULE, "mine.py:choose", 2, 'no ".py"'),
        (RULE, '{kind="mine:choose", scal=2}', 2, 'Did you mean "scale"'),
        ("choose = 3", "mine:choose", 2, "a method `choose`"),
        ("import nothing_there", "mine:choose", 1, 'mine.py", line 1'),
        ("def choose(:", "mine:choose", 1, "SyntaxError"),
        ("class Rule:\n    def __init__(self):\n        int('x')", "mine:Rule", 1, "int('x')"),
        ("def choose(c):\n    return 1 / 0", "mine:choose", 1, "return 1 / 0"),
        ("def choose(c):\n    return c.cost.argmin(axis=2) + 1", "mine:choose", 1, "from 0 to 3"),
    ],
)
def test_a_broken_plugin_gets_a_message_or_its_own_traceback(tiny, cli, source, setting, status, message):
    Path("mine.py").write_text(source)

    result = cli("run", tiny, "--set", f"link.port_rule={setting}")

    assert result.exit_code == status and message in result.stderr
    assert ("Traceback" in result.stderr or "SyntaxError" in result.stderr) == (status == 1)


@pytest.mark.usefixtures("quick_report")
def test_what_a_plugin_prints_stays_out_of_the_json(tiny, cli_json):
    Path("mine.py").write_text(f"print('hello')\n{RULE}")

    assert cli_json("run", tiny, "--set=link.port_rule=mine:choose")[0]["status"] == "completed"


def test_an_awkward_model_trains_keeps_its_types_and_resumes_to_the_same_bits(tiny, monkeypatch):
    start = Awkward()
    whole = airfed.run(tiny, {"model": start}, out="whole", threads=2).runs[0]
    monkeypatch.setattr(driver, "CHECKPOINT_SECONDS", 0)

    pieces = airfed.run(tiny, {"model": start}, out="pieces", threads=1).runs[0]

    assert whole.status == "completed" and numbers(pieces) == numbers(whole)
    before, after = start.state_dict(), {name: torch.from_numpy(v) for name, v in whole.weights().items()}
    assert {n: (v.dtype, v.shape) for n, v in after.items()} == {
        n: (v.dtype, v.shape) for n, v in before.items()
    }
    for name in ("frozen.weight", "large", "mask", "flags"):
        assert after[name].equal(before[name])
    assert after["first.weight"].equal(after["second.weight"]) and not after["first.weight"].equal(
        start.first.weight
    )
    assert after["norm.num_batches_tracked"] == 4 * 2 and (after["norm.running_var"] > 0).all()
    assert whole.rows[0]["channel_uses"] - whole.rows[0]["buffer_uses"] == 104 + 8 + 100 + 20 + 1


def test_buffers_are_the_weighted_mean_over_those_that_arrived(tiny):
    def halves(labels, devices, generator):
        return np.split(np.arange(90), [10, 40])

    def loses_the_last(updates, weights, round_):
        return extend.Delivery(0 * updates[0], np.array([True, True, False]))

    model = nn.Sequential(nn.BatchNorm1d(4, momentum=1.0), nn.Linear(4, 2))
    changes = {"data": ARRAYS | {"partition": halves}, "training.batch_size": "full", "rounds": 1}

    stored = run(tiny, model=model, link=loses_the_last, **changes).weights()

    np.testing.assert_allclose(stored["0.running_mean"], X[:40].mean(axis=0), rtol=1e-5)


def test_all_forms_of_the_same_data_give_the_same_run(tiny):
    np.savez("mine.npz", X_train=X[:90], y_train=Y[:90, None], X_test=X[90:], y_test=Y[90:])
    Path("mine.py").write_text(
        "import numpy\n\ndef load(file):\n    return list(numpy.load(file).values())\n"
    )
    datasets = {part: TensorDataset(*map(torch.from_numpy, ARRAYS[part])) for part in ("train", "test")}
    forms = [
        ARRAYS,
        ARRAYS | datasets,
        {"kind": "npz", "path": "mine.npz"},
        {"kind": "mine:load", "file": "mine.npz"},
    ]

    runs = [
        run(tiny, str(n), data=form | {"devices": 3}, model="linear", rounds=20)
        for n, form in enumerate(forms)
    ]

    assert runs[0].final["test_accuracy"] > 0.85
    assert all(numbers(one) == numbers(runs[0]) for one in runs)


def test_arrays_changed_in_place_are_other_data(tiny):
    inputs = X.copy()
    data = {"kind": "arrays", "train": (inputs, Y), "devices": 2}
    first = run(tiny, data=data, model="linear")

    inputs[0, 0] += 1

    assert run(tiny, data=data, model="linear").folder != first.folder


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"data.train": (X, Y[:5])}, "one target"),
        ({"data.train": (X, np.eye(2)[Y] / 2)}, "one-hot"),
        ({"data.train": (X, 1.0 * Y)}, "data.task"),
        ({"data.train": (X, Y + 1)}, "Label both sets alike"),
        ({"data.train": (X * np.nan, Y)}, "not finite"),
        ({"data.devices": 91}, "91 is more than the 90"),
        ({"data": {"kind": "npz", "path": "tiny.toml"}}, "cannot be read as a .npz"),
        ({"data.partition": lambda labels, devices, generator: [[0], [1], []]}, "device 2"),
        ({"model": nn.Linear(4, 1)}, "a score for each class"),
        ({"model": nn.Linear(4, 2).requires_grad_(False)}, "no parameters"),
        ({"model": lambda: 3}, "must return an nn.Module"),
        ({"model": "lenet"}, "takes inputs of shape"),
    ],
)
def test_bad_data_and_models_are_refused_before_any_run(tiny, changes, cause):
    with pytest.raises(airfed.InputError, match=cause):
        run(tiny, **{"data": ARRAYS, "model": "linear"} | changes)

    assert not Path("out").exists()


def test_sampling_a_schedule_and_the_servers_rate_follow_a_plain_loop(tiny):
    def spy(updates, weights, round_):
        return extend.Delivery(weights @ updates, np.ones(2, bool), {"who": round_.devices})

    shares, targets = np.split(np.arange(120), [10, 40, 70]), X[:, 1] * 2.5
    data = {"kind": "arrays", "train": (X.astype(float), targets), "devices": 4}
    training = {"local_steps": 1, "batch_size": "full", "participation": 0.5, "server_learning_rate": 1.5}
    changes = {"data.partition": lambda labels, devices, generator: shares, "training.schedule": "cosine"}
    model = {"kind": "linear", "intercept": False}

    done = run(tiny, data=data, training=training, model=model, link=spy, rounds=6, **changes)

    w = np.zeros(4)
    for index, row in enumerate(done.rows):
        rows = np.concatenate([shares[device] for device in row["who"]])
        rate = 1.5 * 0.1 * (1 + np.cos(np.pi * index / 6)) / 2
        w -= rate * 2 * X[rows].T @ (X[rows] @ w - targets[rows]) / len(rows)
    np.testing.assert_allclose(done.weights()["1.weight"][0], w, rtol=1e-9)
    assert len({tuple(row["who"]) for row in done.rows}) > 2


def test_only_a_schedule_that_depends_on_the_rounds_starts_anew_with_more(tiny):
    def is_continued(schedule):
        short, longer = (run(tiny, rounds=rounds, **{"training.schedule": schedule}) for rounds in (1, 2))
        return short.rows[0]["seconds"] == longer.rows[0]["seconds"]

    assert is_continued({"kind": "step", "factor": 0.5}) and not is_continued("cosine")


def test_a_links_memory_and_a_channel_of_your_own_survive_resuming(tiny, monkeypatch):
    class Momentum(extend.RadioLink):
        def aggregate(self, updates, weights, round_):
            sent = extend.superpose(extend.select_ports(self, updates, round_), updates, weights)
            update = extend.receive(sent, extend.tight_scaling(sent)).update.numpy()
            velocity = update + 0.5 * round_.memory.get("velocity", 0)
            return extend.Delivery(
                velocity, np.ones(3, bool), {"norm": np.linalg.norm(velocity)}, {"velocity": velocity}
            )

    class Pairs:
        ports = 4

        def draw(self, chunk):
            return chunk.gaussians(2).repeat(2, axis=2)

    link = {"kind": Momentum, "max_power": "0 dBm", "channel": Pairs, "knowledge": 0.99}
    whole = run(tiny, "whole", link=link)
    monkeypatch.setattr(driver, "CHECKPOINT_SECONDS", 0)

    assert whole.status == "completed" and numbers(run(tiny, link=link)) == numbers(whole)
    testing.check_channel(Pairs)


@pytest.mark.parametrize("name", PORT_RULES.classes)
def test_the_built_in_rules_keep_the_contract(name):
    testing.check_port_rule(name)


def test_the_built_in_partitions_models_and_data_keep_the_contract():
    # This one leaves samples unused, as its paper does.
    for name in PARTITIONS.classes.keys() - {"two-sizes"}:
        testing.check_partition(name)
    for model in ("lenet", "linear", Awkward):
        testing.check_model(model)
    testing.check_model("cifar-cnn", {"kind": "arrays", "train": (RNG.normal(size=(20, 3, 32, 32)), Y[:20])})
    testing.check_data("mnist-5k")


class Loud:
    ports = 1

    def draw(self, chunk):
        return 2 * chunk.gaussians(1)


class Counting(nn.Linear):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x.flatten(1)) / self.calls


@pytest.mark.parametrize(
    ("check", "plugin", "promise"),
    [
        (testing.check_port_rule, lambda c: np.random.randint(6, size=c.cost.shape[:2]), "same result again"),
        (testing.check_port_rule, lambda c: (c.cost - c.cost.mean(axis=0)).argmin(axis=2), "other symbols"),
        (testing.check_channel, Loud, "mean power"),
        (testing.check_link, lambda updates, weights, round_: updates[0], "order of the rows"),
        (
            testing.check_link,
            lambda updates, weights, round_: weights @ updates / updates.abs().max(),
            "finite",
        ),
        (testing.check_partition, lambda labels, devices, generator: [np.arange(5)] * devices, "used once"),
        (testing.check_data, lambda: (np.random.default_rng().random((20, 2)), Y[:20]), "same each time"),
        (testing.check_model, lambda: Counting(784, 10), "Keep no state"),
    ],
)
def test_each_check_catches_a_broken_promise(check, plugin, promise):
    with pytest.raises(AssertionError, match=promise):
        check(plugin)


def test_airfed_works_without_its_extras(tiny):
    script = f"""
import sys
sys.modules.update(ray=None, flwr=None, sionna=None)
import airfed, airfed.extend, airfed.testing
print(airfed.run({str(tiny)!r}, progress=False).runs[0].status)
for options in ({{"ray": "local"}}, {{"overrides": {{"link.channel": "sionna"}}}}):
    try:
        airfed.run({str(tiny)!r}, out="other", **options)
    except airfed.InputError as error:
        print(error)
"""

    lines = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout

    assert lines.startswith("completed") and lines.count("needs the extra") == 2


@pytest.mark.parametrize(
    ("source", "key"),
    [
        (
            "GAIN = {'a': float(open('gain').read())}\ndef part(u, w, r):\n    return GAIN['a'] * w @ u",
            "link",
        ),
        (
            "class part:\n    def __init__(self):\n        self.gain = float(open('gain').read())\n"
            "    def aggregate(self, u, w, r):\n        return self.gain * w @ u",
            "link",
        ),
        (
            "import torch\npart = torch.nn.Linear(4, 2)\npart.bias.data[0] = float(open('gain').read())",
            "model",
        ),
        (
            "import torch\ndef part():\n    net = torch.nn.Linear(4, 2)\n"
            "    net.bias.data[0] = float(open('gain').read())\n    return net",
            "model",
        ),
    ],
)
def test_a_changed_file_that_a_plugin_reads_gives_a_new_run(tiny, source, key, tmp_path, monkeypatch):
    Path("mine.py").write_text(source)
    monkeypatch.chdir(tmp_path.parent)

    def with_gain(gain):
        (tmp_path / "gain").write_text(gain)
        return run(tiny, tmp_path / "out", **{"data": ARRAYS, "model": "linear", key: "mine:part"})

    first, changed, again = map(with_gain, ("1", "2", "1"))

    assert first.folder == again.folder != changed.folder and first.final != changed.final


def test_a_changed_value_in_a_module_that_an_object_uses_gives_a_new_run(tiny, monkeypatch):
    Path("own_values.py").write_text("gain = 1.0")
    monkeypatch.syspath_prepend(".")
    import own_values

    def link(updates, weights, round_):
        return own_values.gain * weights @ updates

    first = run(tiny, link=link, rounds=1)
    own_values.gain = 0.5

    assert run(tiny, link=link, rounds=1).folder != first.folder


def test_a_gradient_hook_is_obeyed(tiny):
    def pruned():
        network = nn.Sequential(nn.Linear(4, 2))
        network[0].bias.data.zero_()
        network[0].bias.register_hook(torch.zeros_like)
        return network

    assert not run(tiny, data=ARRAYS, model=pruned, link="ideal").weights()["0.bias"].any()


def test_a_total_that_is_not_one_number_fails_its_run_and_spares_the_report(tiny):
    def link(updates, weights, round_):
        return extend.Delivery(weights @ updates, np.ones(3, bool), {"energy_j": np.ones(3)})

    assert "one number" in run(tiny, link=link).error
    assert airfed.load_results("out").write_report().exists()


def test_gains_in_any_layout_give_the_same_result(tiny):
    class Flat:
        ports = 4

        def __init__(self, planes):
            self.planes = planes

        def draw(self, chunk):
            gains = chunk.gaussians(4)
            gains = np.broadcast_to(gains[..., :1], gains.shape)
            return extend.Gains(gains.real, gains.imag) if self.planes else gains

    sweep = {"link.channel": Flat, "sweep.link.channel.planes": [False, True]}

    assert airfed.measure_link(tiny, sweep, symbols=50)["aggregation_error"].nunique() == 1


def test_a_constructor_that_draws_gives_the_same_run_again(tiny):
    class Learnt:
        def __init__(self):
            self.bias = torch.rand(4).numpy()

        def choose(self, candidates):
            return (candidates.cost * self.bias).argmin(axis=2)

    assert len({run(tiny, rounds=1, **{"link.port_rule": Learnt}).folder for _ in range(2)}) == 1


ONE_IN_TURN = {"kind": "round-robin", "count": 1}


def takes_any_key(updates, weights, round_, **options):
    return weights @ updates


class TakesAnyKey:
    def __init__(self, **options):
        pass

    def aggregate(self, updates, weights, round_):
        return weights @ updates


def passes_keys_on(**options):
    return extend.OverTheAir(**options)


@pytest.mark.parametrize("kind", [takes_any_key, TakesAnyKey, passes_keys_on])
def test_a_link_with_keywords_is_scheduled_like_any_other(kind):
    [run] = run_small({"link": {"kind": kind, "scheduling": ONE_IN_TURN}}).runs

    assert [row["scheduled"] for row in run.rows] == [[0], [1], [2], [3]]


def test_a_factory_whose_keywords_would_swallow_the_scheduler_is_refused():
    def factory(**options):
        return TakesAnyKey(**options)

    with pytest.raises(airfed.InputError, match=r"link\.scheduling would vanish"):
        run_small({"link": {"kind": factory, "scheduling": ONE_IN_TURN}})
