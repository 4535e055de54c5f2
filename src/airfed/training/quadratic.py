"""Full-batch descent on least squares, from each device's Gram matrix.

A round takes microseconds this way, where autograd's fixed costs would take a millisecond.
"""

from collections.abc import Mapping

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from airfed.core.streams import Streams
from airfed.data.dataset import Dataset, Samples, Shares
from airfed.training.settings import Training


class QuadraticFederation:
    """Stands in for `Federation` where all devices take plain steps. Any intercept follows the weights."""

    threads = 1

    def __init__(
        self, dataset: Dataset, shares: Shares, intercept: bool, training: Training, streams: Streams
    ) -> None:
        self.dataset, self.shares, self.training, self.streams = dataset, shares, training, streams
        self._intercept = intercept
        rows, sizes = self._rows(dataset.train), np.array([len(share) for share in shares])
        # With v = (w, -1), a device's mean loss is v' A v, and its gradient the top of 2 A v.
        self._moments = np.array([rows[share].T @ rows[share] / len(share) for share in shares])
        self._scored = self._rows(dataset.test) if dataset.test else rows
        self._shares = sizes / sizes.sum()
        self._weights = torch.from_numpy(self._shares)
        self.initial_params = torch.zeros(rows.shape[1] - 1, dtype=torch.float64)

    def _rows(self, samples: Samples) -> np.ndarray:
        ones = np.ones((len(samples), int(self._intercept)))
        return np.c_[samples.inputs.reshape(len(samples), -1), ones, samples.targets]

    def weights(self, devices: np.ndarray) -> Float[Tensor, " device"]:
        return self._weights

    def merge_buffers(self, devices: np.ndarray, arrived: np.ndarray) -> None:
        """The linear model has none."""

    def local_updates(
        self, params: Float[Tensor, " param"], index: int, devices: np.ndarray, scale: float = 1
    ) -> tuple[Float[Tensor, "device param"], float]:
        local = np.full(self._moments.shape[:2], -1.0)
        local[:, :-1], loss = params.numpy(), 0.0
        for _ in range(self.training.local_steps):
            half_gradient = (self._moments @ local[..., None])[..., 0]
            loss += self._shares @ (half_gradient * local).sum(axis=1)
            local[:, :-1] -= 2 * float(self.training.learning_rate) * half_gradient[:, :-1]
        return torch.from_numpy(local[:, :-1] - params.numpy()), float(abs(loss)) / self.training.local_steps

    def evaluate(self, params: Float[Tensor, " param"]) -> dict[str, float]:
        errors = self._scored[:, :-1] @ params.numpy() - self._scored[:, -1]
        return {"test_loss" if self.dataset.test else "loss": float(errors @ errors) / len(errors)}

    def state(self, params: Float[Tensor, " param"]) -> dict[str, np.ndarray]:
        weight, bias = np.split(params.numpy().copy(), [len(params) - self._intercept])
        return {"1.weight": weight[None]} | ({"1.bias": bias} if self._intercept else {})

    def restore(self, named: Mapping[str, np.ndarray]) -> Float[Tensor, " param"]:
        return torch.from_numpy(np.append(named["1.weight"], named.get("1.bias", [])))
