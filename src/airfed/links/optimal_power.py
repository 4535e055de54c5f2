"""Power control for the least error of each subcarrier's sum, after Cao, Zhu, Xu and Huang (2020).

It is their optimum for a static channel. Under fading it leaves much of the budget unspent.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from jaxtyping import Float

from airfed.links import power_control, steps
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
        # Its level does not follow the weights, so neither may a beam.
        ports = steps.select_ports(self, updates, round_)
        reach = power_control.reach_of(ports)
        # Only the real part of the noise meets a real update.
        level = power_control.denoising_factor(reach, self.noise_power / 2)
        delivery = power_control.send_at(ports, updates, weights, reach.minimum(level).sqrt(), level)
        metrics = {**delivery.metrics, "outage": scalar(self._outage(reach, level), round_)}
        return replace(delivery, metrics=metrics)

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
        own = int(noise < 1e-14 * si_settings["max_power"])
        return own + super().revision_for(si_settings)
