"""Analog aggregation with fluid antennas: FAir-FL (arXiv 2503.03054), Algorithm 1."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from airfed.links import steps
from airfed.links.base import Delivery, Round
from airfed.links.radio import RadioLink

if TYPE_CHECKING:
    from torch import Tensor


class OverTheAir(RadioLink):
    """Analog aggregation by truncated channel inversion (FAir-FL, Algorithm 1)."""

    kind: Literal["over-the-air"] = "over-the-air"

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        sent = steps.superpose(steps.select_ports(self, updates, round_), updates, weights)
        return steps.receive(sent, steps.peak_scaling(sent))
