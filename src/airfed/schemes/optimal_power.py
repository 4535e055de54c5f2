"""Power control for the least error of each subcarrier's sum, after Cao, Zhu, Xu and Huang (2020).

It is their optimum for a static channel. Under fading it leaves much of the budget unspent.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from jaxtyping import Float

from airfed.links.delivery import Delivery, DeviceMetrics
from airfed.links.round import Round
from airfed.radio.settings import Threshold, Usage
from airfed.schemes import power_control
from airfed.schemes.base import RadioLink
from airfed.schemes.ports import select_ports

if TYPE_CHECKING:
    from torch import Tensor


class OptimalPower(RadioLink):
    """Strong devices invert their channel, and weak ones send at full power.

    That gives the least error of the sum on a static channel, after Cao, Zhu, Xu and Huang (2020). Under
    fading it leaves most of the budget unspent.

    Example:
        >>> from airfed import extend, testing
        >>> testing.check_link(extend.OptimalPower(max_power="0 dBm"))
    """

    usage = Usage(limit="average", controls_power=True, working_bytes=40)

    kind: Literal["optimal-power"] = "optimal-power"
    threshold: Threshold = 1e-9
    """A device stays silent on a subcarrier whose gain, before path loss, has a magnitude (not a power) below
    this threshold τ. The scheme needs none, so the default is too low to matter.
    """

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        """Send each parameter at the powers that give its sum the least error, and return that sum."""
        # Its level does not follow the weights, so neither may a beam.
        ports = select_ports(self, updates, round_)
        reach = power_control.reach_of(ports)
        noise = power_control.real_noise(ports)
        level = power_control.denoising_factor(reach, noise)
        delivery = power_control.send_at(ports, updates, weights, reach.minimum(level).sqrt(), level)
        outage = DeviceMetrics({"outage": self._outage(reach, level, noise)})
        return replace(delivery, metrics=delivery.metrics | outage)

    def _outage(
        self, reach: Float[Tensor, "device slot"], level: Float[Tensor, " slot"], noise: float
    ) -> Tensor:
        """Return the share that cannot invert. With any noise at all, the weakest device cannot."""
        if not noise:
            return (reach == 0).double().mean()
        is_weakest = reach == reach.amin(0)
        return ((reach < level) | is_weakest).double().mean()
