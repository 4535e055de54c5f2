"""The scores of a round's model: on the test set, and on the devices' own test data."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from airfed.data.dataset import rows_of_each
from airfed.data.splits import Split
from airfed.kernels.devices import upload
from airfed.models.federation import Federation
from airfed.models.personal import Tables
from airfed.models.steps import SampleTensors
from airfed.models.trainer import Scalar
from airfed.plugins.blame import blaming
from airfed.training.losses import as_compared
from airfed.training.metrics import Metric, Predictions


@dataclass(frozen=True)
class Evaluator:
    federation: Federation
    split: Split
    metrics: Sequence[Metric]

    def scores(
        self,
        params: Float[Tensor, " param"],
        tables: Tables,
        own: Float[Tensor, "device param"] | None = None,
    ) -> dict[str, Scalar]:
        """`own` are the devices' own models, if they have any. Those then score their own test data."""
        if own is None:
            return self._scores(params, tables, None)
        if own.shape != (len(self.federation.sizes), len(params)):
            raise ValueError(f"The devices' models must be [device, parameter], not {tuple(own.shape)}.")
        return self._scores(params, tables, own) | self._own_scores(own, tables)

    def _own_scores(self, own: Tensor, tables: Tables) -> dict[str, Scalar]:
        """Score each model on all test samples."""
        federation = self.federation
        feed = federation.trainer.feed
        each = [
            feed.scores(self._outputs_of(device, params, feed.test.inputs, tables))
            if federation.personal
            else federation.scores(params)
            for device, params in enumerate(own)
        ]
        name = next(name for name in ("test_accuracy", "test_loss", "loss") if name in each[0])
        values = torch.stack([torch.as_tensor(scores[name], dtype=torch.float64) for scores in each])
        if name == "test_accuracy":
            return {"mean_own_accuracy": values.mean(), "worst_own_accuracy": values.min()}
        return {"mean_own_loss": values.mean(), "worst_own_loss": values.max()}

    def _scores(self, params: Tensor, tables: Tables, own: Tensor | None) -> dict[str, Scalar]:
        federation = self.federation
        if not (self.metrics or federation.personal):
            return dict(federation.scores(params))
        feed = federation.trainer.feed
        outputs = self._predict(params, feed.test, self._test_owners, tables)
        scores: dict[str, Scalar] = dict(feed.scores(outputs))
        on_test_set = self._predictions(outputs, feed.test, self._test_owners)
        on_own_data = on_test_set
        if (self.split.held_out or own is not None) and any(metric.is_per_device for metric in self.metrics):
            owned = self._held_out if self.split.held_out else (feed.test, self._test_owners)
            on_own_data = self._predictions(
                self._predict(params if own is None else own, *owned, tables), *owned
            )
        for metric in self.metrics:
            predictions = on_own_data if metric.is_per_device else on_test_set
            with blaming(metric.name), torch.no_grad():
                # The largest of several NaNs is an arbitrary class, which would pass for a prediction.
                scores[metric.name] = (
                    metric(predictions) if predictions.outputs.isfinite().all() else math.nan
                )
        return scores

    @functools.cached_property
    def _test_owners(self) -> np.ndarray:
        return self.split.test_owners(self.federation.dataset)

    @functools.cached_property
    def _held_out(self) -> tuple[SampleTensors, np.ndarray]:
        rows, owners = self.split.held_out_rows()
        train = self.federation.trainer.feed.train
        return SampleTensors(*train.take(upload(rows, train.inputs.device))), owners

    def _predict(self, params: Tensor, samples: SampleTensors, owners: np.ndarray, tables: Tables) -> Tensor:
        """With personal layers or a row for each device, a sample is scored by its owner's model."""
        if self.federation.personal is None and params.ndim == 1:
            return self.federation.trainer.predict(params, samples.inputs)
        outputs = []
        rows_of_devices = rows_of_each(owners)
        for device, rows in enumerate(rows_of_devices):
            if len(rows):
                inputs, _ = samples.take(upload(rows, params.device))
                outputs.append(
                    self._outputs_of(device, params[device] if params.ndim == 2 else params, inputs, tables)
                )
        return torch.cat(outputs)[upload(np.concatenate(rows_of_devices).argsort(), params.device)]

    def _outputs_of(self, device: int, params: Tensor, inputs: Tensor, tables: Tables) -> Tensor:
        trainer, personal = self.federation.trainer, self.federation.personal
        if personal is None:
            return trainer.predict(params, inputs)
        [whole], [buffers] = personal.models(params[None], np.array([device]), tables)
        return trainer.predict(whole, inputs, buffers)

    def _predictions(self, outputs: Tensor, samples: SampleTensors, owners: np.ndarray) -> Predictions:
        losses = self.federation.trainer.feed.test_losses(outputs, samples.targets)
        return Predictions(*as_compared(outputs.cpu(), samples.targets.cpu()), losses.cpu(), owners)
