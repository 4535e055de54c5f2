"""A model that passes validation trains. One that would not is refused first, with the cause."""

from pathlib import Path

import numpy as np
import pytest
import torch
from support import numbers
from torch import nn

import airfed
from airfed import InputError

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 4)).astype("f4")
Y = np.arange(40) % 3


def run(model, train=(X, Y), **changes):
    data = {"kind": "arrays", "train": train, "devices": 2}
    experiment = {"rounds": 2, "link": "ideal", "model": {"kind": model}, "data": data}
    [done] = airfed.run(experiment, changes, out="out", threads=1, progress=False).runs
    assert done.status == "completed", done.error
    return done


class Net(nn.Module):
    def __init__(self, last=lambda net, scores: scores, buffer=None):
        super().__init__()
        self.layer = nn.Linear(4, 3)
        self.last = last
        self.register_buffer("kept", buffer)

    def forward(self, x):
        return self.last(self, self.layer(x))


def grow(net, scores):
    if net.training:
        net.kept = torch.cat([net.kept, net.kept])
    return scores


def normalised():
    return nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3))


def one_alone(labels, devices, generator):
    return [[0], np.arange(1, len(labels))]


def with_idle_lazy_layer():
    net = Net()
    net.idle = nn.LazyLinear(2)
    return net


@pytest.mark.parametrize(
    ("model", "changes", "cause"),
    [
        (normalised, {"data.partition": one_alone}, "batch of one sample"),
        (normalised, {"training.batch_size": 1}, "batch of one sample"),
        (Net(lambda net, y: (y, y) if net.training else y), {}, "a tuple in training mode"),
        (Net(lambda net, y: y[:, :2] if net.training else y), {}, r"\[4, 2\] in training mode"),
        (Net(lambda net, y: {"scores": y}), {}, "returns a dict"),
        (Net(lambda net, y: y.detach()), {}, "without a gradient"),
        (Net(lambda net, y: y.cfloat()), {}, "real floats"),
        (Net(buffer=torch.eye(2).to_sparse()), {}, "persistent=False"),
        (Net(buffer=torch.eye(2).bfloat16()), {}, "persistent=False"),
        (Net(grow, torch.ones(1)), {}, "changes the shape"),
        (Net(lambda net, y: y + torch.zeros(3, device="cuda")), {}, r"first tried on the CPU.*x\.device"),
        (with_idle_lazy_layer, {}, "never uses its lazy layer"),
    ],
)
def test_what_would_stop_the_run_is_refused_before_it(model, changes, cause):
    with pytest.raises(InputError, match=cause):
        run(model, **changes)

    assert not Path("out").exists()


def test_the_trial_leaves_no_trace_in_a_network_that_is_given_again():
    network = normalised()

    run(lambda: network, rounds=1, **{"training.local_steps": 1})

    assert airfed.load_results("out").runs[0].weights()["1.num_batches_tracked"] == 1


def test_a_model_may_squeeze_a_batch_of_one():
    plain = Net()
    squeezing = Net(lambda net, scores: scores.squeeze())
    squeezing.load_state_dict(plain.state_dict())

    losses = [run(model, **{"training.batch_size": 1}).final["test_loss"] for model in (plain, squeezing)]

    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


def turn(net, scores):
    if net.training:
        net.kept += 1j
    return scores


def test_expanded_complex_and_scripted_buffers_are_kept():
    positions = torch.arange(3).expand(2, -1)

    assert run(lambda: Net(buffer=positions)).weights()["kept"].tolist() == positions.tolist()
    assert run(Net(turn, torch.ones(1).cfloat())).weights()["kept"] == pytest.approx(1 + 10j)
    assert run(lambda: torch.jit.script(normalised())).weights()["1.num_batches_tracked"] == 10


def test_a_scripted_or_compiled_network_trains_as_the_plain_one():
    network = normalised()
    others = torch.jit.script(network), torch.compile(network, backend="eager")

    losses = [run(model).final["test_loss"] for model in (network, *others)]

    assert losses[1:] == pytest.approx([losses[0]] * 2, rel=1e-5)


@pytest.mark.parametrize("key", ["proximal", "weight_decay", "momentum"])
def test_a_sparse_embedding_trains_as_a_dense_one(key):
    def network(sparse):
        return nn.Sequential(nn.Embedding(20, 2, sparse=sparse), nn.Flatten(), nn.Linear(8, 3))

    codes = RNG.integers(20, size=(40, 4))

    dense, sparse = (
        run(network, (codes, Y), **{"model.sparse": flag, f"training.{key}": 0.1}) for flag in (False, True)
    )

    assert sparse.final["test_loss"] == pytest.approx(dense.final["test_loss"], rel=1e-5)


GREY = RNG.integers(256, size=(20, 1, 28, 28), dtype="u1")
COLOUR = RNG.integers(256, size=(20, 3, 32, 32), dtype="u1")
DIGITS = np.arange(20) % 10


@pytest.mark.parametrize(
    ("model", "images", "layouts"),
    [
        ("lenet", GREY, [GREY[:, 0], GREY[:, 0, :, :, None], GREY.reshape(20, -1)]),
        ("cifar-cnn", COLOUR, [COLOUR.transpose(0, 2, 3, 1)]),
    ],
)
def test_the_built_in_networks_take_images_in_any_usual_layout(model, images, layouts):
    clean = run(model, (images, DIGITS), rounds=1)

    for inputs in layouts:
        done = run(model, (inputs, DIGITS), rounds=1)
        assert numbers(done) == numbers(clean)
        assert np.array_equal(done.dataset().test.inputs, clean.dataset().test.inputs)


def convolution(channels):
    return nn.Sequential(nn.Conv2d(channels, 10, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())


@pytest.mark.parametrize(
    ("model", "train", "cause"),
    [
        (convolution(1), (GREY[:, 0], DIGITS), r"as x\[:, None\]"),
        (convolution(3), (COLOUR.transpose(0, 2, 3, 1), DIGITS), "moveaxis"),
        ("cifar-cnn", (COLOUR.reshape(20, -1), DIGITS), "Reshape them"),
        ("cifar-cnn", (GREY[:, 0], DIGITS), 'Write "lenet"'),
        (nn.Linear(4, 1), (X, Y), 'task = "regression"'),
        (nn.Linear(4, 2), (X, Y), "a score for each class"),
    ],
)
def test_the_advice_leads_to_the_cure(model, train, cause):
    with pytest.raises(InputError, match=cause):
        run(model, train)
