"""The floating-point operations that training on one sample takes: its forward and its backward pass.

Only matrix products and convolutions count, with two operations for a multiply-add.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from airfed.data.dataset import Dataset
from airfed.plugins.blame import blaming

_MOST_COUNTED_SAMPLES = 64


def measure_operations(
    kind: str, network: nn.Module, dataset: Dataset, batch: int, dtype: torch.dtype | None
) -> float:
    """Return `Model.count_operations` of a spare network, by running it."""
    # Few runs ask for the count, so only they load these.
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    counter = FlopCounterMode(
        display=False, custom_mapping={torch.ops.aten.convolution_backward: _convolution_backward}
    )
    samples = min(batch, _MOST_COUNTED_SAMPLES)
    inputs = torch.tensor(dataset.train.inputs[np.arange(samples)]).to(dtype)
    network.eval()
    # The counter does not see into the CPU's fused kernels for recurrent layers and attention.
    unfused_recurrence = torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)
    with unfused_recurrence, sdpa_kernel(SDPBackend.MATH), torch.enable_grad(), counter:
        with blaming(kind):
            outputs = network(inputs)
        outputs.sum().backward()
    return counter.get_total_flops() / samples


def _convolution_backward(
    output: Sequence[int], inputs: Sequence[int], weights: Sequence[int], *others: Any, **_: Any
) -> int:
    """Each gradient costs one forward pass. PyTorch's own formula counts a grouped convolution as dense."""
    *_settings, is_transposed, _padding, _groups, (for_inputs, for_weights, _for_bias) = others
    batch, _channels, *places = inputs if is_transposed else output
    return 2 * batch * math.prod(places) * math.prod(weights) * (for_inputs + for_weights)
