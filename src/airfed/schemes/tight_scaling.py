"""FAir-FL without the slack of its eq. (14).

It assumes that each device reports the power that it needs for each symbol, free of cost.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from airfed.links.delivery import Delivery
from airfed.links.round import Round
from airfed.schemes import steps
from airfed.schemes.base import RadioLink
from airfed.schemes.ports import select_ports

if TYPE_CHECKING:
    from torch import Tensor

    from airfed.schemes.private import WorstCase


class TightScaling(RadioLink):
    """Truncated inversion with the largest γ that a symbol's true values and weights allow.

    It is FAir-FL with the common scale γ raised until, in each symbol, the device that needs the most power
    sends exactly at the limit. The scheme is ours.

    Example:
        >>> from airfed import extend, testing
        >>> testing.check_link(extend.TightScaling(max_power="0 dBm", threshold=0.1))
    """

    kind: Literal["tight-scaling"] = "tight-scaling"

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        """Send each symbol at the largest scale that keeps the limit, and return the noisy sum."""
        sent = steps.superpose(select_ports(self, updates, round_, weights), updates, weights)
        return steps.receive(sent, steps.tight_scaling(sent))

    def public_scaling(self, worst: WorstCase) -> Tensor:
        return steps.tight_scaling(worst)
