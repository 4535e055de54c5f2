"""Stochastic uniform quantisation, and the size of the packet that carries its result."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from jaxtyping import Float
from pydantic import Field

from airfed.core.component import Count
from airfed.core.streams import Streams
from airfed.core.units import FLOAT_BITS
from airfed.schemes.steps import random_like

if TYPE_CHECKING:
    from torch import Tensor

Bits = Annotated[Count, Field(le=FLOAT_BITS)]


def quantised(rows: Float[Tensor, "row value"], bits: int, streams: Iterable[Streams]) -> Tensor:
    """Round each row at random to levels between plus and minus its peak, so that its mean is right."""
    if bits == FLOAT_BITS:
        return rows
    rounded = rows.clone()
    for row, own in zip(rounded, streams, strict=True):
        peak = row.abs().max().double()
        step = (2 * peak / (2**bits - 1)).clamp_min(1e-300)
        chance = random_like(row, own, normal=False)
        row.copy_(((row.double() + peak) / step + chance).floor() * step - peak)
    return rounded


def scale_bits(bits: int) -> int:
    return FLOAT_BITS if bits < FLOAT_BITS else 0


def packet_bits(bits: int, count: int, size: int) -> int:
    """Return the bits for `count` of `size` values. To name them takes log2 (size choose count)."""
    log_choices = math.lgamma(size + 1) - math.lgamma(count + 1) - math.lgamma(size - count + 1)
    return count * bits + scale_bits(bits) + math.ceil(log_choices / math.log(2) - 1e-6)
