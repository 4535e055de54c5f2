"""Power control over fading for the least mean error of the sum, after Cao, Zhu, Xu and Huang (2020).

Here a gain g is the SNR at which a device arrives if it spreads P evenly, and t = σ²/η. A device whose
values have the mean square s sends at s g t/(g t + μ)² times that power, and so arrives with g t/(g t + μ)
of the full amplitude. The means are those over the round, so all of its channel is known ahead.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np
from jaxtyping import Float

from airfed.links.delivery import Delivery
from airfed.links.round import Round
from airfed.radio.settings import Threshold, Usage
from airfed.schemes import power_control
from airfed.schemes.attackers import as_reported
from airfed.schemes.base import RadioLink
from airfed.schemes.ports import select_ports

if TYPE_CHECKING:
    from torch import Tensor

_SAMPLED_SLOTS = 2_048
_TINY = 1e-40
_NEWTON_STEPS = 50


class RegularisedInversion(RadioLink):
    """Each device saves power in deep fades and on strong channels, within the round's budget.

    That gives the least mean error of the sum under fading, after Cao, Zhu, Xu and Huang (2020). All of a
    round's gains must be known ahead.

    Example:
        >>> from airfed import extend, testing
        >>> testing.check_link(extend.RegularisedInversion(max_power="0 dBm"), devices=2)
    """

    usage = Usage(limit="average", controls_power=True, working_bytes=80)

    kind: Literal["regularised-inversion"] = "regularised-inversion"
    threshold: Threshold = 1e-9
    """A device stays silent on a subcarrier whose gain, before path loss, has a magnitude (not a power) below
    this threshold τ. The scheme needs none, so the default is too low to matter.
    """

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        """Spread each device's energy over the round for the least mean error, and return the sum."""
        ports = select_ports(self, updates, round_, weights)
        reach = power_control.reach_of(ports)
        noise = power_control.real_noise(ports)
        if noise < 1e-20 * self.max_power * float(ports.path_gain.min()):
            # Without noise, plain inversion leaves no error.
            level = power_control.denoising_factor(reach, noise)
            return power_control.send_at(ports, updates, weights, reach.minimum(level).sqrt(), level)
        gains = reach / noise
        squares = (weights.double()[:, None] * as_reported(updates, round_)).square()
        prices, inverse_level = solve(gains, squares / squares.mean(1).max().clamp_min(1e-300))
        amplitudes = gains * (noise * inverse_level).sqrt() / (gains * inverse_level + prices[:, None])
        return power_control.send_at(ports, updates, weights, amplitudes, noise / inverse_level)


def solve(
    gains: Float[Tensor, "device slot"], squares: Float[Tensor, "device slot"]
) -> tuple[Float[Tensor, " device"], Float[Tensor, " slot"]]:
    """Return μ and t, for values with these squares.

    The server finds t from each device's mean square. A device then takes the μ with which its true values
    keep its budget, since a few large ones may all see one fade.
    """
    import torch

    slots = gains.shape[1]
    # Single precision cannot count past 2^24.
    count = min(slots, _SAMPLED_SLOTS)
    sample = torch.linspace(0, slots - 1, count, dtype=torch.float64, device=gains.device).long()
    means = squares.mean(1)
    prices = _best_prices(gains[:, sample].cpu(), means.cpu()).to(gains.device)
    inverse_level = _inverse_levels(gains, means, prices)
    # Nobody sends where all gains are too weak to be worth the power.
    inverse_level = inverse_level * (inverse_level > _TINY)
    return _root((gains * inverse_level).T, squares.T / slots), inverse_level


def _best_prices(gains: Tensor, squares: Tensor) -> Float[Tensor, " device"]:
    """Maximise the dual function over log μ. Its slope in μ is the power spent beyond the budget."""
    import torch
    from scipy.optimize import minimize

    # At the optimum, the prices sum to the mean of t. Full power in every slot gives its size.
    total = float((1 / power_control.denoising_factor(gains, 1)).mean().clamp_min(_TINY))
    first = total / len(gains)

    def negative_dual(exponents: np.ndarray) -> tuple[float, np.ndarray]:
        prices = first * torch.tensor(exponents).exp()
        inverse_level = _inverse_levels(gains, squares, prices)
        arriving = gains * inverse_level
        divisor = arriving + prices[:, None]
        dual = squares @ (prices[:, None] / divisor).mean(1) + inverse_level.mean() - prices.sum()
        excess = squares * (arriving / divisor.square()).mean(1) - 1
        return -float(dual) / first, -(prices * excess).numpy() / first

    bounds = [(-40, 40)] * len(gains)
    options = {"gtol": 0.01, "ftol": 0, "maxiter": 60}
    found = minimize(negative_dual, np.zeros(len(gains)), jac=True, bounds=bounds, options=options)
    return first * torch.tensor(found.x).exp()


def _inverse_levels(gains: Tensor, squares: Tensor, prices: Tensor) -> Float[Tensor, " slot"]:
    """Solve Σ_i s_i μ_i g_i/(g_i t + μ_i)² = 1 for each slot's t."""
    return _root(prices[:, None] / gains.clamp_min(_TINY**2), squares[:, None])


def _root(c: Float[Tensor, "term equation"], weights: Tensor) -> Float[Tensor, " equation"]:
    """Return the least x ≥ 0 with Σ weights c/(c + x)² ≤ 1.

    The sum to the power -1/2 is concave and nearly straight, so Newton's method climbs to the root.
    """
    numerators = weights * c
    x = (numerators.sqrt() - c).amax(0).clamp_min(_TINY)
    for _ in range(_NEWTON_STEPS):
        inverse = (c + x).reciprocal_()
        terms = inverse.square().mul_(numerators)
        total = terms.sum(0)
        excess = total.sqrt() - 1
        if not (excess > 1e-6).any():
            break
        x = x + (excess * total / terms.mul_(inverse).sum(0)).nan_to_num(0).clamp_min(0)
    return x
