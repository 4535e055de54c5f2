"""Power control for the least error of each subcarrier's sum, after Cao, Zhu, Xu and Huang (2020).

Updates are scaled by one factor for all devices, so that the largest has a mean square of one.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from jaxtyping import Float

from airfed.links import steps
from airfed.links.base import Delivery, Round
from airfed.links.radio import Rival, Threshold
from airfed.links.readings import scalar

if TYPE_CHECKING:
    from torch import Tensor


class OptimalPower(Rival):
    """Strong devices invert their channel, and weak ones send at full power."""

    kind: Literal["optimal-power"] = "optimal-power"
    threshold: Threshold = 1e-9

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        ports = steps.select_ports(self, updates, round_)
        weighted = weights.double()[:, None] * updates
        unit = weighted.square().mean(1).max().sqrt().clamp_min(1e-150)
        reach = ports.power * ports.keep * ports.path_gain[:, None] * (self.max_power / self.subcarriers)
        # Only the real part of the noise meets the real updates.
        level = denoising_factor(reach, self.noise_power / 2)
        sent = steps.superpose(
            ports, weighted / unit * reach.minimum(level).sqrt(), weights.new_ones(len(weights))
        )
        delivery = steps.receive(sent, ports.peak != 0, level.sqrt() / unit)
        metrics = {**delivery.metrics, "outage": scalar(self._outage(reach, level), round_)}
        return replace(delivery, update=delivery.update.to(updates), metrics=metrics)

    def _outage(self, reach: Float[Tensor, "device slot"], level: Float[Tensor, " slot"]) -> Tensor:
        """Return the share that cannot invert. With any noise at all, the weakest device cannot."""
        if not self.noise_power:
            return (reach == 0).double().mean()
        is_weakest = reach == reach.amin(0)
        return ((reach < level) | is_weakest).double().mean()

    @classmethod
    def revision_for(cls, si_settings: Mapping[str, Any]) -> int:
        """In revision 0, rounding decided the outage where the noise is too weak for a float to hold."""
        noise = si_settings["noise_power"] * si_settings["subcarriers"]
        return 1 if noise < 1e-14 * si_settings["max_power"] else 0


def denoising_factor(reach: Float[Tensor, "device slot"], noise: float) -> Float[Tensor, " slot"]:
    """Return η = min_k ((σ² + Σ_(i≤k) q_i) / Σ_(i≤k) √q_i)², for the received powers q in rising order."""
    rising = reach.sort(dim=0).values
    candidates = (noise + rising.cumsum(0)) / rising.sqrt().cumsum(0)
    return candidates.nan_to_num(math.inf, math.inf).amin(0).square()
