"""COTAF, after arXiv 2009.12787.

It scales by the round's true norms, not by expected ones, and applies its floor to each subcarrier.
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


class Cotaf(RadioLink):
    """One γ for each round, which rises as the updates shrink, so that the noise shrinks with them.

    The common scale γ keeps the round's energy even if every gain lies at the threshold. After COTAF,
    arXiv 2009.12787.

    Example:
        >>> from airfed import extend, testing
        >>> testing.check_link(extend.Cotaf(max_power="0 dBm", threshold=0.5))
    """

    usage = Usage(limit="average", scales_by_threshold=True, working_bytes=12)

    kind: Literal["cotaf"] = "cotaf"

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        """Send at a scale set by the largest weighted update, and divide by the weight of the senders."""
        sent = steps.superpose(select_ports(self, updates, round_, weights), updates, weights)
        # γ² = N P τ² / max ‖ρΔ‖²: the round's energy holds even if every gain is at the floor.
        squares = sent.values.double().square().sum(1) * sent.weights.square()
        energy = (squares / sent.ports.path_gain).max()
        scaling = energy / (len(sent.load) * self.max_power * self.threshold**2)
        return steps.receive(sent, scaling, steps.senders(sent))
