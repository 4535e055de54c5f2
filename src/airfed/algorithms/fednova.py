"""FedNova (arXiv 2007.07481)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, Self

from airfed.algorithms.cohort import Cohort
from airfed.algorithms.controls import common_factor
from airfed.algorithms.fedavg import FedAvg, RoundFacts
from airfed.core.errors import SettingError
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

    supports_privacy = True

    kind: Literal["fednova"] = "fednova"  # type: ignore[assignment]

    def plan(self, facts: RoundFacts) -> Self:
        if facts.optimiser == "own" and len(set(facts.steps)) > 1:
            raise SettingError(
                "training.algorithm",
                '= "fednova" must know how far some steps move, which it cannot for an optimiser of your '
                'own. Use "sgd" with training.momentum, or "adam".',
            )
        return self

    def train(self, received: Tensor, cohort: Cohort, round_: Round) -> Tensor:
        steps = cohort.effective_steps
        # It gives the messages FedAvg's size, on which a link with a fixed scale counts.
        factor = common_factor(round_, cohort.weights @ steps)
        return cohort.train(received) * (factor / steps)[:, None]

    def update(self, delivery: Delivery, cohort: Cohort, round_: Round) -> Tensor:
        if not delivery.arrived.any():
            return delivery.update
        weights = cohort.weights
        weights = weights * upload(delivery.arrived, weights.device)
        mean_steps = weights @ cohort.effective_steps / weights.sum()
        return delivery.update * (mean_steps / round_.state["factor"])
