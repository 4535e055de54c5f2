"""The error-free baseline."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from pydantic import model_validator

from airfed.core.errors import SettingError
from airfed.links.delivery import Delivery, weighted_sum
from airfed.links.round import Round, require_sent
from airfed.links.settings import LinkSettings

if TYPE_CHECKING:
    from torch import Tensor


class Ideal(LinkSettings):
    """Federated averaging with no loss and no noise. It has no radio, so only a `processor` costs anything.

    Example:
        >>> from airfed import extend, testing
        >>> testing.check_link(extend.Ideal())
    """

    keeps_rows = True

    kind: Literal["ideal"] = "ideal"

    @model_validator(mode="after")
    def _check_battery(self) -> Self:
        if self.battery and not self.processor:
            raise SettingError("battery", "has no effect, since nothing costs energy. Add link.processor.")
        return self

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        """Return the exact weighted sum of the updates.

        Args:
            updates: [device, parameter], each device's update.
            weights: [device], each one's share of the data. They sum to one.
            round_: The round's number, devices, randomness and memory.
        """
        require_sent(self, round_)
        return Delivery(
            weighted_sum(updates, weights),
            arrived=np.ones(len(updates), bool),
            metrics={"noise_variance": 0.0, "truncated_share": 0.0},
            rows=updates,
        )
