"""Error feedback, as a link around a link that withholds some values."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from airfed.links.base import Link
from airfed.links.delivery import Delivery
from airfed.links.state import DeviceTable

if TYPE_CHECKING:
    from torch import Tensor

    from airfed.links.round import Round


@dataclass(frozen=True)
class Compensated:
    """Each device adds what it has withheld so far to its next update."""

    link: Link
    residuals: DeviceTable

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        mask = round_.mask
        # Under one mask for all, the updates have only some of the parameters.
        is_narrowed = mask is not None and mask.ndim == 1
        columns = mask if is_narrowed else slice(None)
        parameters = len(mask) if is_narrowed else updates.shape[1]  # type: ignore[arg-type]

        residuals = self.residuals.read(round_.devices, updates.new_zeros(parameters))
        delivery = self.link.aggregate(updates + residuals[:, columns], weights, round_)
        residuals[:, columns] = 0 if delivery.withheld is None else delivery.withheld
        self.residuals.write(round_.devices, residuals)
        return replace(delivery, withheld=None)
