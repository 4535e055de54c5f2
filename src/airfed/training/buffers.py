"""How many values a device must send beside its update: those of the buffers that training changes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from airfed.core.streams import seeded
from airfed.data.dataset import Dataset
from airfed.kernels.arrays import on_host
from airfed.plugins.blame import blaming
from airfed.training.models import ImageNetwork, Model, UserModel, input_type

_TRIAL_BATCH = 64


def count_changed(sent: Mapping[str, Any], trained: Sequence[Mapping[str, Any]]) -> int:
    """Return the real values in those of the buffers `sent` that differ on some device.

    A single whole number is taken for a count of steps, such as BatchNorm's, which the server knows.
    """
    count = 0
    for name, buffer in sent.items():
        before = on_host(buffer)
        is_counter = before.size == 1 and before.dtype.kind in "iu"
        if not is_counter and any((on_host(own[name]) != before).any() for own in trained):
            count += before.size * (2 if before.dtype.kind == "c" else 1)
    return count


def count_buffers(model: Model, dataset: Dataset) -> int:
    """Return the same before a run, from one forward pass in training mode."""
    if not isinstance(model, UserModel):
        return model.buffers if isinstance(model, ImageNetwork) else 0
    import torch

    with seeded(0):
        network = model.build(dataset)
        state = network.state_dict()
        before = {name: state[name].clone() for name, _ in network.named_buffers() if name in state}
        if not before:
            return 0
        samples = np.arange(min(_TRIAL_BATCH, len(dataset.train)))
        inputs = torch.tensor(dataset.train.inputs[samples]).to(input_type(network, dataset))
        with blaming(model.kind):
            network.train()(inputs)
    changed = count_changed(before, [network.state_dict()])
    # The user's function may give the same network again.
    for name, buffer in network.named_buffers():
        buffer.data = before.get(name, buffer.data)
    return changed
