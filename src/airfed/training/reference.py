"""Plain PyTorch as the reference for a trainer: two small rounds must give the same numbers in both."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from airfed.core.streams import Streams, seeded
from airfed.data.dataset import Dataset, Samples
from airfed.kernels.devices import read
from airfed.training.inputs import Build
from airfed.training.settings import Training
from airfed.training.steps import Feed
from airfed.training.trainer import Assignment, Trainer, evaluation_seed

_TRAINING = Training(local_steps=2, batch_size="full", learning_rate=2**-10, momentum=0.5, weight_decay=0.25)
"""Powers of two multiply exactly. So a trainer that runs the module itself gives the very same bits, and no
rounding flips a ReLU, a pooling's winner or a quantiser."""
_DEVICES = np.arange(2)
_ROUNDS = 2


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
        sgd = assignment.sgd
        network.train()
        optimiser = torch.optim.SGD(
            network.parameters(), assignment.rate, sgd.momentum, weight_decay=sgd.weight_decay
        )
        with seeded(assignment.model_seed(device)):
            for batch in assignment.batches(device, self.feed.shares):
                inputs, targets = self.feed.train.take(torch.from_numpy(batch))
                optimiser.zero_grad()
                outputs = network(inputs).reshape(len(batch), -1)
                self.feed.train.losses(outputs, targets).mean().backward()
                for weight in network.parameters():
                    # PyTorch has no weight decay for a sparse gradient.
                    weight.grad = None if weight.grad is None else weight.grad.to_dense()
                optimiser.step()

    def difference(self, trainer: Trainer) -> str | None:
        """Name the first result in which a trainer on `feed` differs.

        The last device is held to a network that is built for it alone. So whatever the trainer carries
        over from another device, round or evaluation shows.
        """
        params = trainer.initial_params
        for index in range(_ROUNDS):
            start = trainer.state(params)
            updates, _ = trainer.train(params, _assignment(index))
            trainer.merge_buffers(lambda: torch.tensor(_DEVICES[-1] == _DEVICES).double())
            params = params + updates[-1]
            found = trainer.state(params)

            network = self.build()
            network.load_state_dict(start)
            self.train(network, _DEVICES[-1], index)
            for name, expected in network.state_dict().items():
                if not _is_close(found[name], expected, start[name]):
                    return f'"{name}"'

            network.load_state_dict(found)
            scores = read(trainer.evaluate(params))
            if not math.isclose(
                _finite(scores["test_loss"]), _finite(self._test_loss(network)), rel_tol=1e-4
            ):
                return "its test loss"
        return None

    @torch.no_grad()
    def _test_loss(self, network: nn.Module) -> float:
        inputs = self.feed.test.inputs
        network.eval()
        with seeded(evaluation_seed(0)):
            outputs = network(inputs.clone()).reshape(len(inputs), -1)
        return float(self.feed.scores(outputs)["test_loss"])


def _assignment(index: int) -> Assignment:
    weights = torch.full((len(_DEVICES),), 1 / len(_DEVICES), dtype=torch.float64)
    return Assignment(_DEVICES, weights, float(_TRAINING.learning_rate), Streams(0).at(index), _TRAINING)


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
