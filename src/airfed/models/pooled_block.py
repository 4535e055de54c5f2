"""Our kernel for a convolution with pooling, as a layer of a network that cannot be traced as a whole."""

import torch
from torch import Tensor, nn

from airfed.kernels.choice import backend_for


class PooledBlock(nn.Conv2d):
    """A convolution without padding, then 2×2 max pooling and ReLU."""

    def forward(self, input: Tensor) -> Tensor:
        if not isinstance(input, Tensor):
            # A tracer's stand-in has no device.
            return torch.max_pool2d(super().forward(input), 2).relu()
        bias = None if self.bias is None else self.bias[None]
        [pooled] = backend_for(input.device).pooled_convolution(input[None], self.weight[None], bias, 0)
        # The next convolution is fastest in this layout.
        return pooled.contiguous(memory_format=torch.channels_last)
