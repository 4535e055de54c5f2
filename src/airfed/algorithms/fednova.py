"""FedNova (arXiv 2007.07481)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from airfed.algorithms.cohort import Cohort
from airfed.algorithms.fedavg import FedAvg
from airfed.kernels.devices import upload
from airfed.links.delivery import Delivery
from airfed.links.round import Round

if TYPE_CHECKING:
    from torch import Tensor


class FedNova(FedAvg):
    """Each device divides its change by its steps K, and the server multiplies the mean by the mean K.

    So a device does not weigh more for taking more steps. With equal steps it is FedAvg.

    Example:
        >>> from airfed import extend, testing
        >>> testing.check_algorithm(extend.FedNova())
    """

    kind: Literal["fednova"] = "fednova"  # type: ignore[assignment]

    def train(self, received: Tensor, cohort: Cohort, round_: Round) -> Tensor:
        steps = cohort.effective_steps
        # The common factor gives the messages FedAvg's size, on which a link with a fixed scale counts.
        return cohort.train(received) * (cohort.weights @ steps / steps)[:, None]

    def update(self, delivery: Delivery, cohort: Cohort, round_: Round) -> Tensor:
        if delivery.arrived.all() or not delivery.arrived.any():
            return delivery.update
        steps, weights = cohort.effective_steps, cohort.weights
        arrived = weights * upload(delivery.arrived, weights.device)
        return delivery.update * (arrived @ steps / arrived.sum()) / (weights @ steps)
