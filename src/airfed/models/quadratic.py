"""Full-batch descent on least squares, from each device's Gram matrix.

A round takes microseconds this way, where autograd's fixed costs would take a millisecond.
"""

import functools
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from airfed.data.dataset import Dataset, Samples, Shares
from airfed.models.steps import Feed
from airfed.models.trainer import Assignment, Trained


class Quadratic:
    """Trains the linear model where all devices take plain steps. Any intercept follows the weights."""

    name = "least-squares"
    frozen_checksum: int | None = None

    def __init__(self, dataset: Dataset, shares: Shares, intercept: bool, steps: int) -> None:
        self._dataset = dataset
        self._shares = shares
        self._intercept = intercept
        self._steps = steps
        rows = self._rows(dataset.train)
        # With v = (w, -1), a device's mean loss is v' A v, and its gradient the top of 2 A v.
        self._moments = np.array([rows[share].T @ rows[share] / len(share) for share in shares])
        self._all_devices = np.arange(len(shares)).tobytes()
        self._scored = self._rows(dataset.test) if dataset.test else rows
        self._score_name = "test_loss" if dataset.test else "loss"
        self.initial_params = torch.zeros(rows.shape[1] - 1, dtype=torch.float64)
        self.shapes: Mapping[str, torch.Size] = {
            name: values.shape for name, values in self.state(self.initial_params).items()
        }
        self.buffers: dict[str, Tensor] = {}

    @functools.cached_property
    def feed(self) -> Feed:
        return Feed.of(self._dataset, self._shares, torch.float64, torch.device("cpu"))

    def _rows(self, samples: Samples) -> np.ndarray:
        ones = np.ones((len(samples), int(self._intercept)))
        return np.c_[samples.inputs.reshape(len(samples), -1), ones, samples.targets]

    def train(self, starts: Tensor, assignment: Assignment, offsets: Tensor | None = None) -> Trained:
        moments = self._moments_of(assignment.devices)
        first = starts.numpy()
        local = np.full(moments.shape[:2], -1.0)
        local[:, :-1] = first
        weights = assignment.weights.numpy()
        loss = 0.0
        for _ in range(self._steps):
            half_gradient = (moments @ local[..., None])[..., 0]
            loss += weights @ (half_gradient * local).sum(axis=1)
            if offsets is not None:
                half_gradient[:, :-1] += offsets.numpy() / 2
            local[:, :-1] -= 2 * assignment.rate * half_gradient[:, :-1]
        updates = torch.from_numpy(local[:, :-1] - first)
        # Rounding can take a loss of zero below it.
        return Trained(updates, float(abs(loss)) / self._steps, [])

    def _moments_of(self, devices: np.ndarray) -> np.ndarray:
        """A copy costs as much as a step, so all devices in their order get none."""
        return self._moments if devices.tobytes() == self._all_devices else self._moments[devices]

    def merge_buffers(self, buffers: object, weights: object) -> None:
        """The linear model has none."""

    def predict(self, params: Tensor, inputs: Tensor, own_buffers: object = None) -> Tensor:
        return functional.linear(inputs.flatten(1), *self.state(params).values())

    def scores(self, params: Tensor) -> dict[str, float]:
        """Return those of `feed`, without PyTorch's fixed costs."""
        errors = self._scored[:, :-1] @ params.numpy() - self._scored[:, -1]
        return {self._score_name: float(errors @ errors) / len(errors)}

    def state(self, params: Tensor) -> dict[str, Tensor]:
        if self._intercept:
            return {"1.weight": params[None, :-1].clone(), "1.bias": params[-1:].clone()}
        return {"1.weight": params[None].clone()}

    def restore(self, state: Mapping[str, Tensor]) -> Tensor:
        weight = state["1.weight"].flatten()
        return torch.cat([weight, state["1.bias"]]) if self._intercept else weight
