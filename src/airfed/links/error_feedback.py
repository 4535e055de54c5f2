"""Error feedback for truncated inversion, after arXiv 2310.16606.

The threshold is the user's, not optimised, and the power scaling is FAir-FL's or the tight one.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import model_validator

from airfed.core.errors import SettingError
from airfed.kernels.devices import upload
from airfed.links import steps
from airfed.links.additions import additions_of
from airfed.links.base import Delivery, Round
from airfed.links.ledger import table_by_id
from airfed.links.radio import RadioLink, Threshold

if TYPE_CHECKING:
    from torch import Tensor


class ErrorFeedback(RadioLink):
    """Each device keeps what was truncated, and adds it to its next update."""

    kind: Literal["error-feedback"] = "error-feedback"
    threshold: Threshold = 0.3
    scaling: Literal["peak", "tight"] = "peak"

    @model_validator(mode="after")
    def _check_senders(self) -> Self:
        if additions_of(self).senders == "actual":
            raise SettingError(
                "senders", '= "actual" would make up twice for what is truncated, since it is sent later.'
            )
        return self

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        if round_.mask is None:
            columns: Any = slice(None)
            kept = table_by_id(round_.memory.get("kept"), updates, round_.devices)
            rows = upload(round_.devices, updates.device)
        else:
            [columns] = round_.mask.nonzero().T
            kept = table_by_id(
                round_.memory.get("kept"), updates.new_zeros(0, len(round_.mask)), round_.devices
            )
            rows = upload(round_.devices, updates.device)[:, None]
        owed = updates + kept[rows, columns]
        sent = steps.superpose(steps.select_ports(self, owed, round_), owed, weights)
        kept[rows, columns] = owed * ~sent.ports.keep
        scaling = steps.peak_scaling if self.scaling == "peak" else steps.tight_scaling
        # All that is owed arrives in the end, so the expected share of senders is one.
        everyone = sent.signal.new_ones(())
        return replace(steps.receive(sent, scaling(sent), everyone), memory={"kept": kept})
