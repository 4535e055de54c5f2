"""Each trainer with a start and a gradient offset for each device, held to a loop of `torch.optim.SGD`."""

import numpy as np
import pytest
import torch
from plain_sgd import Given, Untried, make_federation, plain_network, train_from_start
from torch import nn
from torch.nn import functional
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from airfed.algorithms.settings import Training
from airfed.core.streams import Streams, seeded
from airfed.data.dataset import Dataset, Samples
from airfed.models import grouped
from airfed.models.catalogue import Linear
from airfed.models.federation import Federation

SIZES = [9, 4, 14, 6]
DEVICES = np.array([2, 0, 3])
RICH = {"momentum": 0.5, "weight_decay": 0.1, "proximal": 0.7, "local_epochs": 1}


class WithSpare(nn.Module):
    """It has buffers, and a parameter that gets no gradient."""

    def __init__(self):
        super().__init__()
        self.spare = nn.Parameter(torch.ones(3))
        self.body = nn.Sequential(nn.Linear(6, 10), nn.BatchNorm1d(10))

    def forward(self, x):
        return self.body(x)


MODELS = {
    "least-squares": Linear(),
    "fused": Untried(nn.Linear(6, 7), nn.ReLU(), nn.Dropout(0.25), nn.Linear(7, 10)),
    "grouped": Untried(nn.Linear(6, 7), nn.Tanh(), nn.Linear(7, 10)),
    "one-by-one": Untried(WithSpare()),
}
LAYOUTS = {
    "expanded": lambda wide: wide[0, : wide.shape[1] // 2].expand(len(wide), -1),
    "half-the-columns": lambda wide: wide[:, wide.shape[1] // 2 :],
    "every-other-column": lambda wide: wide[:, ::2],
    "by-columns": lambda wide: wide[:, ::2].T.contiguous().T,
}


@pytest.fixture(autouse=True)
def in_float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def federation_of(trainer, **training):
    model = MODELS[trainer]
    federation = make_federation(model, (6,), SIZES, **{"batch_size": 4} | training)
    if trainer == "least-squares":
        inputs = federation.dataset.train.inputs
        samples = Samples(inputs, np.sin(inputs.sum(axis=1)))
        dataset = Dataset(samples, samples, 0, "")
        settings = Training(batch_size="full", local_steps=3)
        federation = Federation(
            dataset, federation.shares, model, model.examine(dataset), settings, Streams(0), 1
        )
    assert federation.trainer.name == trainer
    return federation


def plain_device(federation, device, start, offset):
    """Return a device's update, its mean loss and its buffers."""
    network = plain_network(federation, MODELS[federation.trainer.name])
    weights = list(network.parameters())
    vector_to_parameters(start.clone(), weights)
    settings, train = federation.training, federation.dataset.train
    optimiser = torch.optim.SGD(
        weights, settings.learning_rate, settings.momentum, weight_decay=settings.weight_decay
    )
    streams = federation.streams.at("batches", 1)
    losses = []
    with seeded(int(streams.generator(device, "model").integers(2**63))):
        for batch in settings.batches(federation.shares[device], streams.at(device), device):
            outputs, targets = network(torch.tensor(train.inputs[batch])), torch.tensor(train.targets[batch])
            if federation.dataset.classes:
                loss = functional.cross_entropy(outputs, targets)
            else:
                loss = functional.mse_loss(outputs[:, 0], targets)
            drift = parameters_to_vector(weights) - start
            optimiser.zero_grad()
            (loss + offset @ drift + settings.proximal / 2 * drift.square().sum()).backward()
            optimiser.step()
            losses.append(loss.item())
    return parameters_to_vector(weights).detach() - start, np.mean(losses), dict(network.named_buffers())


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("trainer", "training"),
    [*((name, {}) for name in MODELS), ("fused", RICH), ("grouped", RICH), ("one-by-one", RICH)],
)
def test_each_device_trains_from_its_own_start_with_its_own_offset(trainer, training, layout, monkeypatch):
    # Groups of two devices and of one, in several legs.
    monkeypatch.setattr(grouped.Grouped, "_group_size", lambda *_, **__: 2)
    monkeypatch.setattr(grouped, "LEG_STEPS", 2)
    federation = federation_of(trainer, **training)
    shape = 2, len(DEVICES), 2 * len(federation.initial_params)
    drawn = 0.3 * torch.randn(shape, generator=torch.Generator().manual_seed(0))
    starts, offsets = map(LAYOUTS[layout], drawn)
    before = starts.clone(), offsets.clone()

    found = federation.train(starts, 1, DEVICES, offsets=offsets)

    plain = [plain_device(federation, *given) for given in zip(DEVICES, *before, strict=True)]
    updates, losses, buffers = zip(*plain, strict=True)
    torch.testing.assert_close(found.updates, torch.stack(updates))
    assert float(found.loss) == pytest.approx(np.average(losses, weights=federation.sizes[DEVICES]))
    torch.testing.assert_close(found.buffers, list(filter(None, buffers)))
    assert starts.equal(before[0]) and offsets.equal(before[1])


@pytest.mark.parametrize("trainer", MODELS)
def test_without_offsets_a_device_depends_on_no_other_start(trainer):
    federation = federation_of(trainer)
    starts = 0.3 * torch.randn(4, len(federation.initial_params), generator=torch.Generator().manual_seed(0))

    found = federation.train(starts, 1, np.array([3, 1, 0, 2])).updates

    for update, device, start in zip(found, [3, 1, 0, 2], starts, strict=True):
        torch.testing.assert_close(update, plain_device(federation, device, start, 0 * start)[0])


def test_the_buffers_of_several_cells_merge_by_size_and_only_when_asked():
    federation = federation_of("one-by-one")
    name = "0.body.1.running_mean"

    def servers():
        return torch.from_numpy(federation.state(federation.initial_params)[name])

    cells = [train_from_start(federation, 0, np.array(cell)) for cell in ([2, 0], [1, 3])]
    buffers = [own for cell in cells for own in cell.buffers]
    federation.merge_buffers(buffers, np.zeros(4, int))
    assert not servers().any()

    federation.merge_buffers(buffers, np.array([14, 0, 4, 6]))
    first, _lost, third, fourth = (own[name] for own in buffers)
    torch.testing.assert_close(servers(), (14 * first + 4 * third + 6 * fourth) / 24)


def test_a_model_without_buffers_gives_an_empty_list():
    federation = make_federation(Given(nn.Linear(6, 10), nn.LayerNorm(10)), (6,), SIZES)

    assert federation.trainer.name == "one-by-one"
    assert train_from_start(federation).buffers == []


def test_rows_of_the_wrong_shape_never_reach_the_kernels():
    federation = federation_of("fused")
    starts = federation.initial_params.expand(len(DEVICES), -1)

    for wrong in [(starts[0], None), (starts[:2], None), (starts, starts.repeat(1, 2))]:
        with pytest.raises(ValueError, match=r"must be \[device, param\], here \[3, 129\]"):
            federation.train(wrong[0], 0, DEVICES, offsets=wrong[1])
