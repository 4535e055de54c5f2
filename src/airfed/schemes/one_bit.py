"""One-bit aggregation by majority vote, after arXiv 2001.05713.

It sends one sign on a subcarrier, like the other schemes, where 4-QAM would carry two. The signs are those
of whole local updates.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from airfed.core.component import Positive
from airfed.links.delivery import Delivery, with_error
from airfed.links.round import Round
from airfed.radio.settings import Usage
from airfed.schemes import steps
from airfed.schemes.base import RadioLink
from airfed.schemes.ports import select_ports

if TYPE_CHECKING:
    from torch import Tensor


class OneBit(RadioLink):
    """Devices send the signs of their updates, and the server steps along the sign of the sum.

    That is a majority vote on each parameter, in which all devices count alike. After arXiv 2001.05713.

    Example:
        >>> from airfed import extend, testing
        >>> testing.check_link(extend.OneBit(max_power="0 dBm", step=0.01))
    """

    usage = Usage(limit="average", working_bytes=8)

    kind: Literal["one-bit"] = "one-bit"
    step: Positive = 0.002
    """How far each parameter moves along the vote in a round. The default is our assumption."""

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        """Send the signs, and return `step` times the sign of their noisy sum. The weights do not count."""
        signs, votes = updates.sign(), weights.new_ones(len(weights))
        sent = steps.superpose(select_ports(self, signs, round_), signs, votes)
        delivery = steps.receive(sent, steps.average_scaling(sent), steps.senders(sent))
        # The sign of NaN is zero, which would hide a device that has diverged.
        delivery = replace(delivery, update=self.step * delivery.update.sign() + 0 * updates.sum(0))
        return with_error(delivery, self.error_free(updates, weights))

    def error_free(self, updates: Tensor, weights: Tensor) -> Tensor:
        """Return what a perfect channel would deliver, against which the error is measured.

        Args:
            updates: [device, parameter], each device's update.
            weights: [device], which a vote ignores.

        Example:
            >>> import torch
            >>> from airfed.extend import OneBit
            >>> updates = torch.tensor([[1.0, -1.0], [1.0, -1.0], [-9.0, 9.0]])
            >>> OneBit(max_power="0 dBm", step=0.5).error_free(updates, torch.ones(3) / 3).tolist()
            [0.5, -0.5]
        """
        return self.step * updates.sign().sum(0).sign()
