"""The memory that a round takes. The estimate errs low, so that what would fit is not refused."""

import math

from airfed.data.dataset import Dataset
from airfed.experiments.experiment import Experiment
from airfed.networks.catalogue import demands_of
from airfed.schemes.footprint import link_bytes
from airfed.training.task import Task

_FLOAT_BYTES = 4
_INDEX_BYTES = 8
_ARRAY_BYTES = 112
"""What NumPy takes for an array beside its values."""


def peak_bytes(experiment: Experiment, dataset: Dataset, task: Task) -> float:
    training = experiment.training
    count = len(task.samples)
    devices, senders, kept_models = demands_of(experiment.network, training.count_participants(count), count)
    updates = _FLOAT_BYTES * devices * task.parameters
    of_each = zip(task.samples, task.processed, strict=True)
    of_all = sum(_batch_bytes(training.batch(held), held, processed) for held, processed in of_each)
    batches = of_all * devices / count
    link = link_bytes(experiment.link, senders, task.parameters)
    # The scores of all test samples, and their logarithms.
    evaluation = 2 * _FLOAT_BYTES * len(dataset.test) * dataset.classes
    return _FLOAT_BYTES * kept_models * task.parameters + max(updates + batches, updates + link, evaluation)


def _batch_bytes(size: int, held: int, processed: int) -> float:
    """A device draws the samples of all its steps at once."""
    if size == held:
        return 0
    return _INDEX_BYTES * processed + _ARRAY_BYTES * math.ceil(processed / size)
