"""The floating-point operations that training on one sample takes: its forward and its backward pass.

Only matrix products and convolutions count, with two operations for a multiply-add.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from airfed.core.streams import seeded
from airfed.data.dataset import Dataset
from airfed.models.catalogue import Linear, Model, UserModel
from airfed.plugins.blame import blaming
from airfed.training.task import ModelFacts

_LARGEST_BATCH = 64


def count_operations(model: Model, facts: ModelFacts, dataset: Dataset, batch: int) -> float:
    """Built-in models know their count, so that a design need not wait for PyTorch."""
    if isinstance(model, UserModel):
        return _traced(model, facts, dataset, min(batch, _LARGEST_BATCH))
    if isinstance(model, Linear):
        # One multiply-add for the output and one for the gradient, for each weight.
        return 4 * math.prod(dataset.input_shape) * max(1, dataset.classes)
    return model.operations  # type: ignore[attr-defined]


def _traced(model: UserModel, facts: ModelFacts, dataset: Dataset, batch: int) -> float:
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    from airfed.models.inputs import shape_lazy_layers

    counter = FlopCounterMode(
        display=False, custom_mapping={torch.ops.aten.convolution_backward: _convolution_backward}
    )
    with seeded(0):
        network = model.build(dataset)
        if facts.is_lazy:
            shape_lazy_layers(network, dataset, facts.input_type)
        network.eval()
        inputs = torch.tensor(dataset.train.inputs[np.arange(batch)]).to(facts.input_type)
        # The counter does not see into the CPU's fused kernels for recurrent layers and attention.
        unfused_recurrence = torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)
        with unfused_recurrence, sdpa_kernel(SDPBackend.MATH), torch.enable_grad(), counter:
            with blaming(model.kind):
                outputs = network(inputs)
            outputs.sum().backward()
    return counter.get_total_flops() / batch


def _convolution_backward(
    output: Sequence[int], inputs: Sequence[int], weights: Sequence[int], *others: Any, **_: Any
) -> int:
    """Each gradient costs one forward pass. PyTorch's own formula counts a grouped convolution as dense."""
    *_settings, is_transposed, _padding, _groups, (for_inputs, for_weights, _for_bias) = others
    batch, _channels, *places = inputs if is_transposed else output
    return 2 * batch * math.prod(places) * math.prod(weights) * (for_inputs + for_weights)
