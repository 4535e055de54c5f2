"""The operators under which a network's images have their channels last, from its first convolution on."""

from collections.abc import Callable

from torch import Tensor

from airfed.kernels.operators import batch_norm, convolution
from airfed.kernels.operators.images import have_channels_last, with_channels_last
from airfed.kernels.operators.replacing import Operator


def _relu_backward(
    plain: Callable[..., Tensor], gradient: Tensor, outputs: Tensor, threshold: float
) -> Tensor:
    """A pooling's gradient may come with channels first, and two layouts at once are ten times as slow."""
    if have_channels_last(outputs):
        gradient = with_channels_last(gradient)
    return plain(gradient, outputs, threshold)


CHANNELS_LAST: dict[str, Operator] = {
    "convolution": convolution.forward,
    "convolution_backward": convolution.backward,
    "native_batch_norm": batch_norm.forward,
    "native_batch_norm_backward": batch_norm.backward,
    "threshold_backward": _relu_backward,
}
