"""Gaussian noise in bulk, from the fading's generator, which is ten times as fast as NumPy's."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, Int

from airfed.core.streams import Streams
from airfed.kernels.devices import upload
from airfed.radio.gains import Chunk

if TYPE_CHECKING:
    from torch import Tensor

_BLOCK = 64


def normal_rows(
    like: Float[Tensor, "device value"], streams: Streams, devices: Int[np.ndarray, " device"]
) -> Float[Tensor, "device value"]:
    """Return standard normal numbers. A row depends on its device's id alone, and is drawn on the host."""
    size = like.shape[1]
    blocks = math.ceil(size / (2 * _BLOCK))
    drawn = Chunk(streams.key(), range(blocks), devices, _BLOCK).planes(1)
    rows = np.empty((len(devices), 2, blocks, _BLOCK), np.float32)
    for place, part in enumerate((drawn.real, drawn.imag)):
        np.multiply(part[:, :, 0].swapaxes(0, 1), np.float32(2**0.5), out=rows[:, place])
    return upload(rows.reshape(len(devices), -1), like.device)[:, :size]
