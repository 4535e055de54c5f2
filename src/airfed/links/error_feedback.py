"""Error feedback, as a link around a link that withholds some values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from jaxtyping import Float

from airfed.links.delivery import Delivery
from airfed.links.state import DeviceTable

if TYPE_CHECKING:
    from torch import Tensor

    from airfed.links.round import Round


class Withholding(Protocol):
    def send(
        self, updates: Tensor, weights: Tensor, round_: Round
    ) -> tuple[Delivery, Float[Tensor, "device param"]]:
        """As a link's `aggregate`, but it also returns the values that the devices know they did not send."""


@dataclass(frozen=True)
class Compensated:
    """Each device adds what it has withheld so far to its next update."""

    link: Withholding
    residuals: DeviceTable

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        mask = round_.mask
        if mask is None or mask.ndim == 2:
            owed = self.residuals.read(round_.devices, updates.new_zeros(updates.shape[1])).add_(updates)
            delivery, residuals = self.link.send(owed, weights, round_)
        else:
            # Under one mask for all, the updates have only some of the parameters.
            residuals = self.residuals.read(round_.devices, updates.new_zeros(len(mask)))
            delivery, residuals[:, mask] = self.link.send(updates + residuals[:, mask], weights, round_)
        self.residuals.write(round_.devices, residuals)
        return delivery
