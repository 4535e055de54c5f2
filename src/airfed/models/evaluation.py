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

    def scores(self, params: Float[Tensor, " param"], tables: Tables) -> dict[str, Scalar]:
        federation = self.federation
        if not (self.metrics or federation.personal):
            return dict(federation.scores(params))
        feed = federation.trainer.feed
        outputs = self._predict(params, feed.test, self._test_owners, tables)
        scores: dict[str, Scalar] = dict(feed.scores(outputs))
        on_test_set = self._predictions(outputs, feed.test, self._test_owners)
        on_own_data = on_test_set
        if self.split.held_out and any(metric.is_per_device for metric in self.metrics):
            on_own_data = self._predictions(self._predict(params, *self._held_out, tables), *self._held_out)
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
        """With personal layers, each sample is scored by the model of its owner."""
        trainer, personal = self.federation.trainer, self.federation.personal
        if personal is None:
            return trainer.predict(params, samples.inputs)
        outputs = []
        rows_of_devices = rows_of_each(owners)
        for device, rows in enumerate(rows_of_devices):
            if len(rows):
                [whole], [buffers] = personal.models(params[None], np.array([device]), tables)
                inputs, _ = samples.take(upload(rows, params.device))
                outputs.append(trainer.predict(whole, inputs, buffers))
        return torch.cat(outputs)[upload(np.concatenate(rows_of_devices).argsort(), params.device)]

    def _predictions(self, outputs: Tensor, samples: SampleTensors, owners: np.ndarray) -> Predictions:
        losses = self.federation.trainer.feed.test_losses(outputs, samples.targets)
        return Predictions(*as_compared(outputs.cpu(), samples.targets.cpu()), losses.cpu(), owners)
