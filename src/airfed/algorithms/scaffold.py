"""SCAFFOLD (arXiv 1910.06378), with option II.

Departures from the paper: means go by the devices' samples, as FedAvg's do. The new c_m is the mean gradient
of a device's steps under any optimiser, which for plain SGD is the paper's c_m - c - Δ/(Kη).
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, Self

from pydantic import PrivateAttr

from airfed.algorithms.cohort import Cohort
from airfed.algorithms.controls import Controls, common_factor
from airfed.algorithms.fedavg import FedAvg, RoundFacts
from airfed.core.errors import SettingError
from airfed.links.delivery import Delivery
from airfed.links.round import Round

if TYPE_CHECKING:
    from torch import Tensor


class Scaffold(FedAvg):
    """Each device adds c - c_m to its gradients: c_m is its mean gradient, and c that of all devices.

    With SGD and equal steps, one vector gives the server both the update and c, so a round takes FedAvg's
    uplink. Otherwise a device sends two. The server always broadcasts c with the model.

    Example:
        >>> from airfed import extend, testing
        >>> testing.check_algorithm(extend.Scaffold())
    """

    needs_fresh_messages = True

    kind: Literal["scaffold"] = "scaffold"  # type: ignore[assignment]
    sends: Literal["change", "control"] | None = None
    """What the server learns c from. With "change", as in the paper, it adds up the changes of the c_m, and
    so the link's errors too. With "control" it gets the new c_m, which needs all devices in every round, or a
    link that delivers each message, such as `digital`. Both are the same without errors. If not given, it is
    "control" where the link may have errors and allows that."""

    _has_two_parts: bool = PrivateAttr(True)

    @property
    def supports_privacy(self) -> bool:  # type: ignore[override]
        """The factor on a second part follows from all devices' updates."""
        return not self._has_two_parts

    def plan(self, facts: RoundFacts) -> Self:
        allows_control = facts.has_rows or facts.all_take_part
        if self.sends == "control" and not allows_control:
            raise SettingError(
                "training.algorithm.sends",
                '= "control" needs every device in every round, on a star or tiers without link.scheduling, '
                'or a link that delivers each message, such as "digital".',
            )
        default = "control" if allows_control and not facts.is_exact else "change"
        planned = self.model_copy(update={"sends": self.sends or default})
        planned._has_two_parts = facts.optimiser != "sgd" or len(set(facts.steps)) > 1
        return planned

    def message_size(self, parameters: int) -> int:
        return 2 * parameters if self._has_two_parts else parameters

    def broadcast(self, model: Tensor, round_: Round) -> Tensor:
        import torch

        return torch.cat([model, round_.state.setdefault("control", torch.zeros_like(model))])

    def train(self, received: Tensor, cohort: Cohort, round_: Round) -> Tensor:
        import torch

        start, control = received.chunk(2, dim=1)
        controls = Controls(cohort, round_)
        own = controls.own(start)
        updates, gradients = cohort.train_with_gradients(start, offset=control - own)
        changes = gradients - own
        controls.propose(changes)
        if not self._has_two_parts:
            # Over all devices, the weighted sum of these equals that of the updates.
            return -_effective_rate(cohort) * gradients if self.sends == "control" else updates
        second = gradients if self.sends == "control" else changes
        # Both parts share a link's power and its quantiser, so they get one size.
        ratio = updates.norm() / second.norm()
        scale = common_factor(round_, ratio.where(ratio.isfinite() & (ratio > 0), 1))
        return torch.cat([updates, scale * second], dim=1)

    def update(self, delivery: Delivery, cohort: Cohort, round_: Round) -> Tensor:
        control = round_.state["control"]
        size = len(control)
        update = delivery.update[:size]
        if not (cohort.learning_rate and delivery.arrived.any()):
            return update
        controls = Controls(cohort, round_)
        shares = controls.shares(delivery.arrived)
        scale = round_.state["factor"] if self._has_two_parts else -_effective_rate(cohort)
        received = controls.total(delivery)[-size:] / scale
        # The new c is the old one, plus what was received, minus the part of the old one that this replaces.
        if self.sends == "change":
            # With one vector, a device's change of c_m is -Δ/(Kη) - c.
            replaced = 0 if self._has_two_parts else shares.sum() * control
        elif delivery.rows is not None:
            replaced = shares @ controls.swap_copies(delivery.rows[:, -size:] / scale, delivery.arrived)
            if not self._has_two_parts:
                # The corrections c - c_m cancel only in the mean of all devices.
                update = update + scale * (control - replaced / shares.sum())
        elif cohort.share == 1 and delivery.arrived.all():
            replaced = control
        else:
            raise ValueError("The link declares keeps_rows, but its delivery has no `rows`.")
        controls.settle(control - replaced + received, delivery.arrived)
        return update


def _effective_rate(cohort: Cohort) -> Tensor:
    """Return Kη, by which a mean gradient of one moves each device."""
    return cohort.learning_rate * cohort.effective_steps[0]
