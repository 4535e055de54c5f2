"""Between Flower's replies, which hold named arrays, and a link's updates, which are rows of numbers."""

import copy
import fnmatch
import numbers
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, Message, RecordDict
from jaxtyping import Float

from airfed.core.errors import InputError
from airfed.models.buffers import count_changed

_BATCHNORM = ("*running_mean", "*running_var", "*num_batches_tracked")


class SentModel:
    """The model that the server sent in this round, from which the updates count."""

    def __init__(self, arrays: ArrayRecord, buffers: Sequence[str]) -> None:
        sent = {name: array.numpy() for name, array in arrays.items()}
        for pattern in buffers:
            if not fnmatch.filter(sent, pattern):
                raise InputError(f'buffers holds "{pattern}", which matches no array of the model.')
        beside_link = {name for pattern in (*_BATCHNORM, *buffers) for name in fnmatch.filter(sent, pattern)}
        self._shapes = {name: array.shape for name, array in sent.items()}
        self._trained = {
            name: array for name, array in sent.items() if array.dtype.kind == "f" and name not in beside_link
        }
        self._buffers = {name: array for name, array in sent.items() if name not in self._trained}

    def count_changed_buffers(self, replies: Sequence[Message]) -> int:
        return count_changed(self._buffers, [_arrays_in(reply, self._buffers) for reply in replies])

    @property
    def has_convolutions(self) -> bool:
        return any(array.ndim > 2 for array in self._trained.values())

    def updates_in(self, replies: Sequence[Message]) -> Float[torch.Tensor, "device param"]:
        return torch.from_numpy(np.array([self._update_in(reply) for reply in replies]))

    def _update_in(self, reply: Message) -> np.ndarray:
        model = _arrays_in(reply)
        if {name: array.shape for name, array in model.items()} != self._shapes:
            raise InputError(
                "Each client must reply with one ArrayRecord of the names and shapes that it got."
            )
        return np.concatenate([np.ravel(_wide(model[name]) - sent) for name, sent in self._trained.items()])

    def as_arrived(self, reply: Message, row: Float[torch.Tensor, " param"]) -> Message:
        """Return the reply with the update that the link made of it. An exact one keeps its very bits."""
        return reply if np.array_equal(row, self._update_in(reply)) else holding(reply, self.moved_by(row))

    def moved_by(self, update: Float[torch.Tensor, " param"]) -> dict[str, Array]:
        """Return the trained arrays after an update."""
        steps = update.split([array.size for array in self._trained.values()])
        return {
            name: Array(np.asarray(array + step.numpy().reshape(array.shape), array.dtype))
            for (name, array), step in zip(self._trained.items(), steps, strict=True)
        }


def _arrays_in(reply: Message, names: Container[str] | None = None) -> dict[str, np.ndarray]:
    arrays = (item for record in reply.content.array_records.values() for item in record.items())
    return {name: array.numpy() for name, array in arrays if names is None or name in names}


def _wide(array: np.ndarray) -> np.ndarray:
    return array.astype(np.promote_types(array.dtype, np.float32), copy=False)


def weight_of(reply: Message, key: str) -> float:
    for record in reply.content.metric_records.values():
        if key in record:
            return float(record[key])
    raise InputError(f'Each client must reply with the metric "{key}", which weights its update.')


def as_flower_metrics(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Return a link's numbers and flat lists of them, since a `MetricRecord` takes nothing else."""
    taken = {}
    for name, value in metrics.items():
        array = np.array(value, object)
        if array.ndim <= 1 and all(isinstance(entry, numbers.Real) for entry in array.flat):
            # A truth value becomes 0 or 1, and the entries of a list get one type.
            taken[f"link-{name}"] = (np.array(value) + 0).tolist()
    return taken


def holding(reply: Message, received: dict[str, Array]) -> Message:
    """Return a copy of a reply with the received arrays in place of its own. Its buffers stay."""
    changed = copy.copy(reply)
    changed.content = RecordDict(dict(reply.content))
    for key, record in reply.content.array_records.items():
        changed.content[key] = ArrayRecord(
            {name: received.get(name, array) for name, array in record.items()}
        )
    return changed
