"""What the schemes of Cao, Zhu, Xu and Huang (2020) share: a power for each device and parameter.

Updates are scaled by one factor for all devices, so that the largest has a mean square of one.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from jaxtyping import Float

from airfed.links.delivery import Delivery, with_error
from airfed.schemes import steps
from airfed.schemes.attackers import as_reported
from airfed.schemes.interference import most_interference
from airfed.schemes.ports import Ports

if TYPE_CHECKING:
    from torch import Tensor


def reach_of(ports: Ports) -> Float[Tensor, "device slot"]:
    """Return the power [W] that arrives if a device spreads P evenly over a symbol."""
    link = ports.link
    return ports.power * ports.keep * ports.path_gain[:, None] * (link.max_power / link.radio.symbol_width)


def real_noise(ports: Ports) -> float:
    """Return the σ² [W] that the powers are chosen against. A real update sees only the real part."""
    return (ports.link.noise_power + most_interference(ports)) / 2


def denoising_factor(reach: Float[Tensor, "device slot"], noise: float) -> Float[Tensor, " slot"]:
    """Return η = min_k ((σ² + Σ_(i≤k) q_i) / Σ_(i≤k) √q_i)², for the received powers q in rising order."""
    rising = reach.sort(dim=0).values
    candidates = (noise + rising.cumsum(0)) / rising.sqrt().cumsum(0)
    return candidates.nan_to_num(math.inf, math.inf).amin(0).square()


def send_at(
    ports: Ports,
    updates: Tensor,
    weights: Tensor,
    amplitudes: Float[Tensor, "device slot"],
    level: Float[Tensor, " slot"],
) -> Delivery:
    """Let each device arrive with these amplitudes, and divide the sum by the root of η = `level`."""
    weighted = weights.double()[:, None] * updates
    reported = as_reported(updates, ports.round_)
    reported = weighted if reported is updates else weights.double()[:, None] * reported
    unit = reported.square().mean(1).max().sqrt().clamp_min(1e-150)
    sent = steps.superpose(ports, weighted / unit * amplitudes, weights.new_ones(len(weights)))
    full = level.sqrt()
    # A device that arrives with half of the full amplitude counts as half a sender.
    match ports.link.senders:
        case "actual":
            full = weights.double() @ amplitudes
        case "expected":
            full = full * (weights.double() @ amplitudes / full).mean()
    delivery = steps.receive(sent, ports.peak != 0, full / unit)
    delivery = replace(delivery, update=delivery.update.to(updates))
    return with_error(delivery, weighted.sum(0))
