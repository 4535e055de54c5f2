"""Error feedback for truncated inversion, after arXiv 2310.16606.

The threshold is the user's, not optimised, and the power scaling is the tight one or FAir-FL's.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Literal, Self

from pydantic import model_validator

from airfed.core.errors import SettingError
from airfed.kernels.devices import upload
from airfed.links import accounts, steps
from airfed.links.base import Delivery, Round
from airfed.links.ledger import table_by_id
from airfed.links.radio import RadioLink
from airfed.links.readings import scalar

if TYPE_CHECKING:
    from torch import Tensor


class ErrorFeedback(RadioLink):
    """Each device keeps what was truncated, and adds it to its next update.

    So a weak subcarrier delays a value, and does not lose it. After arXiv 2310.16606.

    Example:
        >>> from airfed import extend, testing
        >>> testing.check_link(extend.ErrorFeedback(max_power="0 dBm", threshold=0.5))
    """

    kind: Literal["error-feedback"] = "error-feedback"
    scaling: Literal["peak", "tight"] = "tight"
    """How the common scale keeps the power limit: by each symbol's true values ("tight"), or as if every
    value were the largest that the round sends, as in FAir-FL ("peak").
    """

    @model_validator(mode="after")
    def _check_senders(self) -> Self:
        if self.senders == "actual":
            raise SettingError(
                "senders", '= "actual" would make up twice for what is truncated, since it is sent later.'
            )
        return self

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        """Send the updates with what each device still owes, and keep what is truncated as memory."""
        parameters = updates.shape[1] if round_.mask is None else len(round_.mask)
        kept = table_by_id(round_.memory.get("kept"), updates, round_.devices, parameters)
        rows = upload(round_.devices, updates.device)
        # Under a mask, the updates have only some of the parameters.
        own = (rows,) if round_.mask is None else (rows[:, None], round_.mask.nonzero()[:, 0])
        owed = updates + kept[own]
        ports = steps.select_ports(self, owed, round_, None if self.scaling == "peak" else weights)
        unsent = owed * ~ports.keep
        kept[own] = unsent
        # What piles up in a lasting fade must not set the scale.
        ports = replace(ports, peak=scalar((owed - unsent).abs().max().double(), round_))
        sent = steps.superpose(ports, owed, weights)
        scaling = steps.peak_scaling if self.scaling == "peak" else steps.tight_scaling
        # All that is owed arrives in the end, so the expected share of senders is one.
        everyone = sent.signal.new_ones(())
        delivery = replace(steps.receive(sent, scaling(sent), everyone), memory={"kept": kept})
        return accounts.with_error(delivery, accounts.weighted_sum(updates, weights), round_)
