"""A vector on each device, whose weighted mean the receiver follows from what the link delivers.

A device takes its new vector only if its message arrived, which assumes an acknowledgement. Over a link with
errors, the receiver's mean is an estimate. The metric `control_drift` is its distance from the true mean.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool, Float

from airfed.algorithms.cohort import Cohort
from airfed.kernels.devices import upload
from airfed.links.delivery import Delivery
from airfed.links.round import Round

if TYPE_CHECKING:
    from torch import Tensor


def common_factor(round_: Round, proposed: Float[Tensor, ""]) -> Float[Tensor, ""]:
    """Return the factor on all of a round's messages, which the receiver finds in its state as "factor".

    A network may train one receiver's devices in several groups. The first group's then holds for all.
    """
    state = round_.state
    if state.get("factor-round") != round_.index:
        state["factor"], state["factor-round"] = proposed, round_.index
    return state["factor"]


@dataclass(frozen=True)
class Controls:
    cohort: Cohort
    round_: Round

    def own(self, like: Float[Tensor, "device param"]) -> Float[Tensor, "device param"]:
        """Return each device's. It starts at zero."""
        return self.cohort.table("controls").read(self.cohort.devices, like.new_zeros(like.shape[1]))

    def propose(self, changes: Float[Tensor, "device param"]) -> None:
        self.cohort.pending("control-changes").write(self.cohort.devices, changes)

    def shares(self, arrived: Bool[np.ndarray, " device"]) -> Float[Tensor, " arrived"]:
        """Return their weights in the mean over all of the receiver's devices."""
        weights = self.cohort.weights
        return self.cohort.share * weights[upload(np.flatnonzero(arrived), weights.device)]

    def total(self, delivery: Delivery) -> Float[Tensor, " message"]:
        """Return the sum of the messages that arrived, weighted by their `shares`."""
        shares = self.shares(delivery.arrived)
        if delivery.rows is not None:
            return shares @ delivery.rows
        # A scheduler scales the weights of those that it chose to a sum of one. Of a link, that is not known.
        if len(shares) < len(delivery.metrics.get("scheduled", self.cohort.devices)):
            raise ValueError(
                "This algorithm needs the sum of the messages that arrived, but the link lost some and gives "
                "no `rows`. Give its Delivery the rows, or let it estimate the mean of all and mark all as "
                "arrived."
            )
        return shares.sum() * delivery.update

    def swap_copies(
        self, received: Float[Tensor, "arrived param"], arrived: Bool[np.ndarray, " device"]
    ) -> Float[Tensor, "arrived param"]:
        """Store the receiver's copies of these devices' vectors, and return those that it had."""
        devices = self.cohort.devices[arrived]
        copies = self.round_.state.table("copies")
        before = copies.read(devices, received.new_zeros(received.shape[1]))
        copies.write(devices, received)
        return before

    def settle(self, mean: Float[Tensor, " param"], arrived: Bool[np.ndarray, " device"]) -> None:
        """Store the receiver's new mean, and let the devices that arrived take their changes."""
        state = self.round_.state
        zero = mean.new_zeros(len(mean))
        devices = self.cohort.devices[arrived]
        changes = self.cohort.pending("control-changes").read(devices, zero)
        table = self.cohort.table("controls")
        table.write(devices, table.read(devices, zero).add_(changes))
        state["control"] = mean
        # Only the simulation knows the true mean.
        state["true-control"] = state.get("true-control", zero) + self.shares(arrived) @ changes
        self.round_.record(control_drift=(mean - state["true-control"]).norm())
