"""Error feedback for truncated inversion, after arXiv 2310.16606.

The threshold is the user's, not optimised, and the power scaling is the tight one or FAir-FL's.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from airfed.links.delivery import Delivery, weighted_sum, with_error
from airfed.links.error_feedback import Compensated
from airfed.links.round import Round
from airfed.links.state import DeviceTable
from airfed.radio.settings import Usage
from airfed.schemes import steps
from airfed.schemes.attackers import as_reported
from airfed.schemes.base import RadioLink
from airfed.schemes.ports import select_ports

if TYPE_CHECKING:
    from torch import Tensor


class ErrorFeedback(RadioLink):
    """Each device keeps what was truncated, and adds it to its next update.

    So a weak subcarrier delays a value, and does not lose it. After arXiv 2310.16606.

    Example:
        >>> from airfed import extend, testing
        >>> testing.check_link(extend.ErrorFeedback(max_power="0 dBm", threshold=0.5))
    """

    usage = Usage(resends_truncated=True, working_bytes=12)

    kind: Literal["error-feedback"] = "error-feedback"
    scaling: Literal["peak", "tight"] = "tight"
    """How the common scale keeps the power limit: by each symbol's true values ("tight"), or as if every
    value were the largest that the round sends, as in FAir-FL ("peak").
    """

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        """Send the updates with each device's residual, and keep what is truncated as memory."""
        residuals = round_.memory.get("residuals") or DeviceTable()
        delivery = Compensated(_Truncating(self), residuals).aggregate(updates, weights, round_)
        delivery = replace(delivery, memory={"residuals": residuals})
        return with_error(delivery, weighted_sum(updates, weights))


@dataclass(frozen=True)
class _Truncating:
    """Truncated inversion that does not make up for what it withholds."""

    scheme: ErrorFeedback

    def send(self, updates: Tensor, weights: Tensor, round_: Round) -> tuple[Delivery, Tensor]:
        is_tight = self.scheme.scaling == "tight"
        ports = select_ports(self.scheme, updates, round_, weights if is_tight else None)
        withheld = updates * ~ports.keep
        # What piles up in a lasting fade must not set the scale.
        ports = replace(ports, peak=as_reported(updates - withheld, round_).abs().max().double())
        sent = steps.superpose(ports, updates, weights)
        scaling = steps.tight_scaling(sent) if is_tight else steps.peak_scaling(sent)
        # All that is withheld arrives in the end, so the expected share of senders is one.
        everyone = sent.signal.new_ones(())
        return steps.receive(sent, scaling, everyone), withheld
