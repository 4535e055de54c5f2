"""Plain PyTorch as the reference for a trainer: two small rounds must give the same numbers in both."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.sgd import sgd

from airfed.core.streams import Streams, seeded
from airfed.data.dataset import Dataset, Samples
from airfed.kernels.devices import read
from airfed.models.probing import Build
from airfed.models.steps import Feed, trained_parameters
from airfed.models.trainer import Assignment, Trainer, evaluation_seed
from airfed.training.settings import LocalTraining

_TRAINING = LocalTraining(
    local_steps=2, batch_size="full", learning_rate=2**-10, momentum=0.5, weight_decay=0.25
)
"""Powers of two multiply exactly. So a trainer that runs the module itself gives the very same bits, and no
rounding flips a ReLU, a pooling's winner or a quantiser."""
_DEVICES = np.arange(2)
_ROUNDS = 2

_State = Mapping[str, Tensor]


@dataclass(frozen=True)
class Reference:
    """Two devices with a few samples each, which train with `torch.optim`."""

    build: Build
    feed: Feed

    @classmethod
    def on(cls, build: Build, dataset: Dataset, batch: int, dtype: torch.dtype) -> "Reference":
        """Deal each device `batch` samples, from all over the data."""
        rows = np.linspace(0, len(dataset.train) - 1, len(_DEVICES) * batch).astype(int)
        samples = Samples(dataset.train.inputs[rows], dataset.train.targets[rows])
        shares = [np.arange(device, len(rows), len(_DEVICES)) for device in _DEVICES]
        few = replace(dataset, train=samples, test=samples)
        return cls(build, Feed.of(few, shares, dtype, torch.device("cpu")))

    def train(self, network: nn.Module, device: int, index: int = 0) -> None:
        """Take a device's steps of round `index`."""
        assignment = _assignment(index)
        network.train()
        velocities: dict[Tensor, Tensor | None] = {}
        with seeded(assignment.model_seed(device)):
            for batch in assignment.batches(device, self.feed.shares):
                inputs, targets = self.feed.train.take(torch.from_numpy(batch))
                network.zero_grad()
                outputs = network(inputs).reshape(len(batch), -1)
                self.feed.losses(outputs, targets).mean().backward()
                _step(network, velocities)

    def agree(self, used: nn.Module, fresh: nn.Module) -> bool:
        """Tell whether both train and predict alike as the last device, from the same state."""
        # Other weights than `used` has seen, so that what it derived from those is stale. Their range stays.
        for weight in trained_parameters(fresh):
            weight.detach().copy_(weight.detach().roll(1))
        start = copy.deepcopy(fresh.state_dict())
        used.train()
        used.load_state_dict(start)
        found, expected = map(self._outputs_after_training, (used, fresh))
        is_alike = _is_close(found, expected, torch.zeros_like(expected))
        return is_alike and not _first_difference(used.state_dict(), fresh.state_dict(), start)

    def _outputs_after_training(self, network: nn.Module) -> Tensor:
        self.train(network, _DEVICES[-1])
        # As many as in training, since a hidden state may have kept that size.
        inputs, _ = self.feed.train.take(torch.from_numpy(self.feed.shares[0]))
        return _predict(network, inputs)

    def difference(self, trainer: Trainer) -> str | None:
        """Name the first result in which a trainer on `feed` differs.

        The last device is compared with a network that is built for it alone. So whatever the trainer
        carries over from another device, round or evaluation shows.
        """
        params = trainer.initial_params
        for index in range(_ROUNDS):
            start = trainer.state(params)
            params = _after_a_round(trainer, params, index)
            if name := self._difference_after(trainer, params, start, index):
                return name
        return None

    def _difference_after(self, trainer: Trainer, params: Tensor, start: _State, index: int) -> str | None:
        network = self.build()
        network.load_state_dict(start, strict=False)
        self.train(network, _DEVICES[-1], index)
        network.zero_grad()
        found = trainer.state(params)
        if name := _first_difference(found, network.state_dict(), start):
            return f'"{name}"'

        network.load_state_dict(found, strict=False)
        scores = read(self.feed.scores(trainer.predict(params, self.feed.test.inputs)))
        is_close = math.isclose(_finite(scores["test_loss"]), _finite(self._test_loss(network)), rel_tol=1e-4)
        return None if is_close else "its test loss"

    def _test_loss(self, network: nn.Module) -> float:
        outputs = _predict(network, self.feed.test.inputs.clone())
        return float(self.feed.scores(outputs)["test_loss"])


def _after_a_round(trainer: Trainer, params: Tensor, index: int) -> Tensor:
    """Return the last device's weights, and make its buffers the server's."""
    updates, _, buffers, _ = trainer.train(params.expand(len(_DEVICES), -1), _assignment(index))
    if buffers:
        trainer.merge_buffers(buffers, torch.tensor(_DEVICES[-1] == _DEVICES).double())
    return params + updates[-1]


@torch.no_grad()
def _predict(network: nn.Module, inputs: Tensor) -> Tensor:
    network.eval()
    with seeded(evaluation_seed(0)):
        return network(inputs).reshape(len(inputs), -1)


@torch.no_grad()
def _step(network: nn.Module, velocities: dict[Tensor, Tensor | None]) -> None:
    """Call the function behind `torch.optim.SGD`. The class takes seconds to load PyTorch's compiler."""
    # PyTorch has no weight decay for a sparse gradient.
    gradients: dict[Tensor, Tensor] = {
        weight: weight.grad.to_dense() for weight in network.parameters() if weight.grad is not None
    }
    buffers = [velocities.get(weight) for weight in gradients]
    sgd(
        list(gradients),
        list(gradients.values()),
        buffers,
        lr=float(_TRAINING.learning_rate),
        momentum=float(_TRAINING.momentum),
        weight_decay=float(_TRAINING.weight_decay),
        dampening=0,
        nesterov=False,
        maximize=False,
    )
    velocities.update(zip(gradients, buffers, strict=True))


def _assignment(index: int) -> Assignment:
    weights = torch.full((len(_DEVICES),), 1 / len(_DEVICES), dtype=torch.float64)
    return Assignment(_DEVICES, weights, float(_TRAINING.learning_rate), Streams(0).at(index), _TRAINING)


def _first_difference(found: _State, expected: _State, start: _State) -> str | None:
    return next((name for name in found if not _is_close(found[name], expected[name], start[name])), None)


def _is_close(found: Tensor, expected: Tensor, start: Tensor) -> bool:
    """The error is measured against the step, which is far smaller than the values."""
    if not (expected.is_floating_point() or expected.is_complex()):
        return found.equal(expected)
    is_finite = expected.isfinite() & start.isfinite()
    found, expected, start = (one.where(is_finite, 0) for one in (found, expected, start))
    precision = torch.finfo(expected.dtype).eps
    allowed = precision**0.5 * (expected - start).norm() + 2 * precision * expected.norm()
    return bool((found - expected).norm() <= allowed) or not allowed.isfinite()


def _finite(loss: float) -> float:
    """Training may diverge on both sides, which is no difference."""
    return loss if math.isfinite(loss) else math.inf
