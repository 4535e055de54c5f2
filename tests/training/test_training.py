import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector

from airfed.core.streams import Streams
from airfed.data.dataset import Dataset, Samples
from airfed.training import together
from airfed.training.federation import Federation
from airfed.training.grouped import GroupedNetwork
from airfed.training.models import CifarCnn, LeNet
from airfed.training.settings import Training

NETWORKS = [(LeNet(), (1, 28, 28), 44_426), (CifarCnn(), (3, 32, 32), 541_094)]


def make_federation(model, shape, sizes, threads=2, **training):
    rng = np.random.default_rng(0)
    inputs = torch.tensor(rng.normal(size=(sum(sizes), *shape)), dtype=torch.get_default_dtype())
    samples = Samples(inputs.numpy(), rng.integers(10, size=sum(sizes)))
    shares = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    dataset = Dataset(samples, samples, 10, "")
    return Federation(
        dataset,
        shares,
        model,
        Training(**{"local_steps": 5 if "local_epochs" in training else 3} | training),
        Streams(0),
        threads,
    )


def plain_network(federation, model):
    network = model.build(federation.dataset)
    named = federation.state(federation.initial_params)
    network.load_state_dict({name: torch.from_numpy(array) for name, array in named.items()})
    return network


def device_by_device(federation, model, index):
    start, train, settings = plain_network(federation, model), federation.dataset.train, federation.training
    updates, losses = [], []
    for device, share in enumerate(federation.shares):
        network = copy.deepcopy(start)
        optimiser = torch.optim.SGD(
            network.parameters(),
            settings.learning_rate,
            settings.momentum,
            weight_decay=settings.weight_decay,
        )
        batches = settings.batches(share, federation.streams.at("batches", index, device))
        for batch in batches:
            optimiser.zero_grad()
            outputs = network(torch.from_numpy(train.inputs[batch]))
            loss = torch.nn.functional.cross_entropy(outputs, torch.from_numpy(train.targets[batch]))
            drift = parameters_to_vector(network.parameters()) - federation.initial_params
            (loss + settings.proximal / 2 * drift.square().sum()).backward()
            optimiser.step()
            losses.append(loss.item() * len(share) / len(train) / len(batches))
        updates.append(parameters_to_vector(network.parameters()).detach() - federation.initial_params)
    return torch.stack(updates), sum(losses)


@pytest.fixture(params=[(torch.float64, 1e-12), (torch.float32, 1e-2)], ids=["float64", "float32"])
def rounding(request):
    """The relative error allowed. In float32, rounding now and then flips a ReLU or a pooling tie."""
    torch.set_default_dtype(request.param[0])
    yield request.param[1]
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(("model", "shape", "count"), NETWORKS)
@pytest.mark.parametrize(
    ("sizes", "batch_size"),
    [([20, 20, 20], 8), ([40, 9, 33], 19), ([30, 1, 5, 8, 11], 8), ([9, 2, 6], "full"), ([12], 8)],
)
def test_grouped_training_equals_a_loop_of_torch_sgd(model, shape, count, sizes, batch_size, rounding):
    federation = make_federation(model, shape, sizes, batch_size=batch_size)

    updates, loss = federation.local_updates(federation.initial_params, 7, np.arange(len(federation.shares)))

    expected, expected_loss = device_by_device(federation, model, 7)
    assert updates.shape == (len(sizes), count)
    assert expected.abs().amax(dim=1).min() > 1e-2
    assert ((updates - expected).norm(dim=1) / expected.norm(dim=1)).max() < rounding
    assert loss == pytest.approx(expected_loss, rel=1e-5)
    np.testing.assert_allclose(federation.weights(np.arange(len(sizes))), np.divide(sizes, sum(sizes)))


def test_a_batch_too_large_for_one_pass_gives_the_same_update(monkeypatch, rounding):
    monkeypatch.setattr(together, "_PASS_ACTIVATIONS", 30_000)
    federation = make_federation(LeNet(), (1, 28, 28), [21, 6], batch_size="full")

    updates, _ = federation.local_updates(federation.initial_params, 0, np.arange(len(federation.shares)))

    expected, _ = device_by_device(federation, LeNet(), 0)
    assert (updates - expected).norm() / expected.norm() < rounding


@pytest.mark.parametrize(("model", "shape", "_"), NETWORKS)
def test_evaluation_equals_the_plain_network(model, shape, _):
    federation = make_federation(model, shape, [700])
    test = federation.dataset.test
    outputs = plain_network(federation, model)(torch.from_numpy(test.inputs)).detach()

    scores = federation.evaluate(federation.initial_params)

    assert scores["test_accuracy"] == pytest.approx(np.mean(outputs.argmax(1).numpy() == test.targets))
    loss = torch.nn.functional.cross_entropy(outputs, torch.from_numpy(test.targets))
    assert scores["test_loss"] == pytest.approx(loss.item(), rel=1e-5)


def test_batches_come_from_the_devices_own_data_without_repeats():
    share = np.arange(100, 140)

    batches = Training(batch_size=16).batches(share, Streams(0))

    assert np.shape(batches) == (5, 16)
    assert all(len(set(batch)) == 16 and set(batch) <= set(share) for batch in batches)
    assert len({tuple(batch) for batch in batches}) == 5


def test_training_leaves_pytorchs_generator_and_threads_as_they_were():
    state, threads = torch.get_rng_state(), torch.get_num_threads()

    federation = make_federation(LeNet(), (1, 28, 28), [4, 4])
    federation.local_updates(federation.initial_params, 0, np.arange(len(federation.shares)))

    assert torch.equal(state, torch.get_rng_state())
    assert threads == torch.get_num_threads()


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("seed", range(8))
def test_a_pooled_convolution_of_any_shape_equals_pytorchs(seed, compiled):
    channels, middle, outputs, tall, wide, batch = np.random.default_rng(seed).integers(
        1, [12, 20, 20, 5, 5, 7]
    )
    torch.manual_seed(seed)
    network = nn.Sequential(
        *(nn.Conv2d(channels, middle, 2), nn.ReLU(), nn.MaxPool2d(2)),
        *(
            nn.Conv2d(middle, outputs, (tall, wide), padding=seed % 3),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
        ),
    ).double()
    inputs = torch.randn(2, batch, channels, 13 + seed, 15, dtype=torch.float64)
    grouped = GroupedNetwork(network, inputs[0, :1], may_compile=True)
    assert grouped.compiled
    grouped.compiled = compiled
    weights = [
        w.requires_grad_() for w in grouped.replicate(parameters_to_vector(network.parameters()).detach(), 2)
    ]

    gradients = torch.autograd.grad(grouped.forward(weights, inputs).sin().sum(), weights)

    for device in range(2):
        expected = torch.autograd.grad(network(inputs[device]).sin().sum(), network.parameters())
        torch.testing.assert_close([gradient[device] for gradient in gradients], expected)


class Stack:
    def __init__(self, *layers):
        self.layers = layers

    def build(self, dataset):
        return copy.deepcopy(nn.Sequential(*self.layers)).double()


class Doubling(nn.ReLU):
    def forward(self, x):
        return 2 * super().forward(x)


def head(features):
    return nn.Flatten(), nn.Linear(features, 10)


@pytest.mark.parametrize(
    ("model", "grouped"),
    [
        (Stack(nn.Conv2d(2, 3, 3), nn.ReLU(True), nn.MaxPool2d([2, 2]), *head(27)), True),
        (
            Stack(nn.Sequential(nn.Conv2d(2, 3, 3, 2, 1, bias=False), nn.Tanh()), nn.AvgPool2d(2), *head(12)),
            True,
        ),
        (Stack(nn.ReLU(True), nn.Conv2d(2, 4, 8), nn.GELU(), nn.Conv2d(4, 5, 1, padding=1), *head(45)), True),
        (Stack(nn.MaxPool2d(2), nn.Conv2d(2, 3, 2, dilation=3), nn.Sigmoid(), *head(3)), True),
        (
            Stack(nn.Flatten(), nn.Linear(128, 17), nn.ReLU(), nn.Linear(17, 5), nn.ReLU(), nn.Linear(5, 11)),
            True,
        ),
        (Stack(nn.Conv2d(2, 4, 3, groups=2), *head(144)), False),
        (Stack(nn.Conv2d(2, 1, 3, padding=1, padding_mode="circular"), *head(64)), False),
        (Stack(nn.Linear(8, 2), *head(32)), False),
        (Stack(*head(128), Doubling()), False),
    ],
)
@pytest.mark.parametrize(
    "options",
    [{}, {"momentum": 0.9, "weight_decay": 0.1, "proximal": 0.5, "local_epochs": 2}],
    ids=["plain", "all"],
)
def test_any_network_and_option_equals_torch_sgd(model, grouped, options):
    torch.set_default_dtype(torch.float64)
    try:
        federation = make_federation(model, (2, 8, 8), [41, 3, 19], batch_size=13, **options)
    finally:
        torch.set_default_dtype(torch.float32)

    updates, loss = federation.local_updates(federation.initial_params, 1, np.arange(3))

    expected, expected_loss = device_by_device(federation, model, 1)
    assert isinstance(federation.trainer, together.Together) == grouped
    torch.testing.assert_close(updates, expected)
    assert loss == pytest.approx(expected_loss)


def test_an_epoch_uses_each_sample_once():
    batches = Training(batch_size=4, local_epochs=2).batches(np.arange(10, 20), Streams(0))

    assert [len(batch) for batch in batches] == [4, 4, 2] * 2
    assert sorted(np.concatenate(batches[:3])) == sorted(np.concatenate(batches[3:])) == list(range(10, 20))
