"""Analog aggregation with fluid antennas: FAir-FL (arXiv 2503.03054), Algorithm 1."""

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


class OverTheAir(RadioLink):
    """Analog aggregation by truncated channel inversion (FAir-FL, Algorithm 1).

    All devices send at once, and each divides its values by its own gains, so that they add up in the air.
    The common scale keeps the power limit even if every value were the round's largest. arXiv 2503.03054.

    Example:
        >>> from airfed import extend, testing
        >>> testing.check_link(extend.OverTheAir(max_power="0 dBm", channel={"ports": 10}))
    """

    kind: Literal["over-the-air"] = "over-the-air"

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        """Send the updates at FAir-FL's scale, and return the noisy sum."""
        sent = steps.superpose(select_ports(self, updates, round_), updates, weights)
        return steps.receive(sent, steps.peak_scaling(sent))

    def public_scaling(self, worst: WorstCase) -> Tensor:
        return steps.peak_scaling(worst)
