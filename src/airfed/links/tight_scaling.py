"""FAir-FL without the slack of its eq. (14).

It assumes that each device reports the power that it needs for each symbol, free of cost.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from airfed.links import steps
from airfed.links.base import Delivery, Round
from airfed.links.radio import RadioLink

if TYPE_CHECKING:
    from torch import Tensor


class TightScaling(RadioLink):
    """Truncated inversion with the largest γ that a symbol's true values and weights allow."""

    kind: Literal["tight-scaling"] = "tight-scaling"

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        sent = steps.superpose(steps.select_ports(self, updates, round_, weights), updates, weights)
        return steps.receive(sent, steps.tight_scaling(sent))
