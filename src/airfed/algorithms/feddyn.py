"""FedDyn (arXiv 2111.04263). Unlike the paper's, its means go by the devices' samples, as FedAvg's do."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from airfed.algorithms.cohort import Cohort
from airfed.algorithms.controls import Controls
from airfed.algorithms.fedavg import FedAvg
from airfed.core.component import Positive
from airfed.links.delivery import Delivery
from airfed.links.round import Round

if TYPE_CHECKING:
    from torch import Tensor

_LEAST_DAMPING = 0.01
_HARDLY_DAMPED = (
    f"FedDyn's alpha × local steps × learning rate was below {_LEAST_DAMPING}. Its server then repeats old "
    "updates as a high momentum does, and the loss may rise. Try a larger alpha, or less decay of the rate."
)


class FedDyn(FedAvg):
    """Each device adds α(w - w_global) - g_m to its gradients, and the server follows the mean h of the g_m.

    At the minimum of such a loss, the device's own gradient is g_m - αΔ, which becomes its next g_m. So where
    the updates vanish, h is the gradient of the whole loss. The server steps by Δ - h/α, and stands still
    only if h is zero. Its messages are FedAvg's.

    Example:
        >>> from airfed import extend, testing
        >>> testing.check_algorithm(extend.FedDyn(alpha=0.1))
    """

    needs_fresh_messages = True
    supports_privacy = True

    kind: Literal["feddyn"] = "feddyn"  # type: ignore[assignment]
    alpha: Positive
    """The weight α of the regulariser. No one value suits all jobs: with K steps at the learning rate η, the
    server's step acts as a momentum of about 1 - αKη. Sweep it from 0.1/(Kη) upwards."""

    def train(self, received: Tensor, cohort: Cohort, round_: Round) -> Tensor:
        controls = Controls(cohort, round_)
        updates = cohort.train(received, offset=-controls.own(received), proximal=self.alpha)
        controls.propose(-self.alpha * updates)
        return updates

    def update(self, delivery: Delivery, cohort: Cohort, round_: Round) -> Tensor:
        if not (cohort.learning_rate and delivery.arrived.any()):
            return delivery.update
        damping = self.alpha * cohort.learning_rate * (cohort.weights @ cohort.effective_steps)
        round_.note(_HARDLY_DAMPED, when=damping < _LEAST_DAMPING)
        controls = Controls(cohort, round_)
        mean = round_.state.get("control", 0) - self.alpha * controls.total(delivery)
        controls.settle(mean, delivery.arrived)
        return delivery.update - mean / self.alpha
