"""A federation on random data, and the plain loop of `torch.optim.SGD` to which its trainers are held."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parameters_to_vector

from airfed.algorithms.settings import Training
from airfed.core.streams import Streams, seeded
from airfed.data.dataset import Dataset, Samples
from airfed.kernels.devices import read
from airfed.models.federation import Federation
from airfed.models.trial import try_out
from airfed.training.task import ModelFacts


class Built:
    """A model of whatever `make` returns, which is tried as a user's is."""

    def __init__(self, make):
        self.make = make
        self.facts = {}

    def build(self, dataset):
        return self.make()

    def arrange(self, dataset):
        return dataset

    def examine(self, dataset):
        inputs = dataset.input_shape, dataset.train.inputs.dtype
        if inputs not in self.facts:
            self.facts[inputs] = try_out("built", self.make, dataset, ())
        return self.facts[inputs]


class Given(Built):
    """A model of these layers."""

    def __init__(self, *layers):
        super().__init__(lambda: copy.deepcopy(nn.Sequential(*layers)).to(torch.get_default_dtype()))


class Untried(Given):
    """For tests of the kernels, which a trial does not run."""

    def examine(self, dataset):
        return ModelFacts(sum(weight.numel() for weight in self.make().parameters()))


class Dropping(nn.Module):
    """The usual small network for MNIST."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.drop = nn.Conv2d(1, 10, 5), nn.Conv2d(10, 20, 5), nn.Dropout2d()
        self.hidden, self.out = nn.Linear(320, 50), nn.Linear(50, 10)

    def forward(self, x):
        x = functional.relu(functional.max_pool2d(self.first(x), 2))
        x = functional.relu(functional.max_pool2d(self.drop(self.second(x)), 2))
        x = functional.dropout(functional.relu(self.hidden(x.view(-1, 320))), training=self.training)
        return functional.log_softmax(self.out(x), dim=1)


def make_federation(model, shape, sizes, threads=2, device="cpu", **training):
    rng = np.random.default_rng(0)
    inputs = torch.tensor(rng.normal(size=(sum(sizes), *shape)), dtype=torch.get_default_dtype())
    samples = Samples(inputs.numpy(), rng.integers(10, size=sum(sizes)))
    shares = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    dataset = Dataset(samples, samples, 10, "")
    return Federation(
        dataset,
        shares,
        model,
        model.examine(dataset),
        Training(**{"local_steps": 5 if "local_epochs" in training else 3} | training),
        Streams(0),
        threads,
        device,
    )


def train_from_start(federation, index=0, devices=None):
    """Train these devices, or all, from the initial model."""
    devices = np.arange(len(federation.shares)) if devices is None else devices
    return federation.train(federation.initial_params.expand(len(devices), -1), index, devices)


def plain_network(federation, model):
    network = model.build(federation.dataset)
    named = federation.state(federation.initial_params)
    network.load_state_dict({name: torch.from_numpy(array) for name, array in named.items()}, strict=False)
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
        batches = settings.batches(share, federation.streams.at("batches", index, device), device)
        seed = federation.streams.generator("batches", index, device, "model").integers(2**63)
        with seeded(int(seed)):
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


def assert_trains_as_torch(model, shape, sizes, reason=None, **training):
    """Compare a round and an evaluation in float64, and return the trainer's name."""
    torch.set_default_dtype(torch.float64)
    try:
        federation = make_federation(model, shape, sizes, **training)
        scores = read(federation.scores(federation.initial_params))
        updates, loss, *_ = train_from_start(federation, 1)
        expected, expected_loss = device_by_device(federation, model, 1)
        test = federation.dataset.test
        outputs = plain_network(federation, model).eval()(torch.tensor(test.inputs))
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(updates, expected)
    assert float(loss) == pytest.approx(expected_loss)
    assert scores["test_loss"] == pytest.approx(
        functional.cross_entropy(outputs, torch.tensor(test.targets)).item()
    )
    assert reason is None or reason in federation.trainer_reason
    return federation.trainer.name
