"""COTAF, after arXiv 2009.12787.

It scales by the round's true norms, not by expected ones, and applies its threshold to each subcarrier.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from airfed.links.delivery import Delivery
from airfed.links.round import Round
from airfed.radio.settings import Usage
from airfed.schemes import steps
from airfed.schemes.attackers import as_reported
from airfed.schemes.base import RadioLink
from airfed.schemes.ports import Ports, select_ports

if TYPE_CHECKING:
    from torch import Tensor

    from airfed.schemes.private import WorstCase


class Cotaf(RadioLink):
    """One γ for each round, which rises as the updates shrink, so that the noise shrinks with them.

    The common scale γ keeps the round's energy even if every gain is at the threshold. After COTAF,
    arXiv 2009.12787.

    Example:
        >>> from airfed import extend, testing
        >>> testing.check_link(extend.Cotaf(max_power="0 dBm", threshold=0.5))
    """

    usage = Usage(limit="average", scales_by_threshold=True, working_bytes=16, divides_by_senders=True)

    kind: Literal["cotaf"] = "cotaf"

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        """Send at a scale set by the largest weighted update, and divide by the weight of the senders."""
        sent = steps.superpose(select_ports(self, updates, round_, weights), updates, weights)
        squares = as_reported(sent.values, round_).double().square().sum(1) * sent.weights.square()
        return steps.receive(sent, self._scaling(squares, sent.ports, len(sent.cost)), steps.senders(sent))

    def public_scaling(self, worst: WorstCase) -> Tensor:
        return self._scaling((worst.weights * worst.norm).square(), worst.ports, len(worst.cost))

    def _scaling(self, squares: Tensor, ports: Ports, symbols: int) -> Tensor:
        """γ² = N P τ² / max ‖ρΔ‖²: the round's energy holds even if every gain is at the threshold."""
        energy = (squares / ports.path_gain).max()
        return energy / (symbols * self.max_power * self.threshold**2)
