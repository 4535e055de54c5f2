"""Broadband analog aggregation, after arXiv 1812.11494.

Updates are scaled by one factor for all devices, not standardised, and keep their weights. The source keeps
the power limit on average over all fades. Here each round keeps it, whatever the channel, the ports and the
scheduler, which is the same where a round has many fades.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from airfed.links.delivery import Delivery
from airfed.links.round import Round
from airfed.radio.settings import Usage
from airfed.schemes import steps
from airfed.schemes.base import RadioLink
from airfed.schemes.ports import select_ports

if TYPE_CHECKING:
    from torch import Tensor

    from airfed.schemes.private import WorstCase


class Broadband(RadioLink):
    """Truncated inversion under an average power budget, divided by those that sent.

    One scale serves the whole round, and keeps the power limit on average over that round. After
    arXiv 1812.11494.

    Example:
        >>> from airfed import extend, testing
        >>> testing.check_link(extend.Broadband(max_power="0 dBm", threshold=0.5))
    """

    usage = Usage(limit="average", divides_by_senders=True)

    kind: Literal["broadband"] = "broadband"

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        """Send the updates at one scale, and divide each parameter's sum by the weight of its senders."""
        sent = steps.superpose(select_ports(self, updates, round_, weights), updates, weights)
        return steps.receive(sent, steps.average_scaling(sent), steps.senders(sent))

    def public_scaling(self, worst: WorstCase) -> Tensor:
        symbols = worst.ports.power.shape[1] / self.radio.symbol_width
        return worst.total_load.max() / (symbols * self.max_power)
