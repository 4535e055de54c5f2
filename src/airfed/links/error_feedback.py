"""Error feedback for truncated inversion, after arXiv 2310.16606.

The threshold is the user's, not optimised, and the power scaling is FAir-FL's or the tight one.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from airfed.kernels.devices import upload
from airfed.links import steps
from airfed.links.base import Delivery, Round
from airfed.links.radio import RadioLink, Threshold

if TYPE_CHECKING:
    from torch import Tensor


class ErrorFeedback(RadioLink):
    """Each device keeps what was truncated, and adds it to its next update."""

    kind: Literal["error-feedback"] = "error-feedback"
    threshold: Threshold = 0.3
    scaling: Literal["peak", "tight"] = "peak"

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        import torch

        # A row for each stable id, since not every device takes part in every round.
        before = torch.as_tensor(round_.memory.get("kept", updates[:0])).to(updates)
        kept = torch.cat(
            [before, updates.new_zeros(max(0, round_.devices.max() + 1 - len(before)), updates.shape[1])]
        )
        rows = upload(round_.devices, updates.device)
        owed = updates + kept[rows]
        sent = steps.superpose(steps.select_ports(self, owed, round_), owed, weights)
        kept[rows] = owed * ~sent.ports.keep
        scaling = steps.peak_scaling if self.scaling == "peak" else steps.tight_scaling
        return replace(steps.receive(sent, scaling(sent)), memory={"kept": kept})
