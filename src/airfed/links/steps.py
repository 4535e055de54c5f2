"""The steps of analog aggregation, from which each scheme is composed.

A device sends x = γ ρ Δ / h where |h| ≥ τ, and the server divides by γ. A *scaling* gives 1/γ², which
unlike γ stays finite when nobody transmits. All tensors lie on the run's device.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Bool, Complex, Float

from airfed.core.streams import Streams
from airfed.kernels.backend import Backend
from airfed.kernels.choice import HOST, backend_for
from airfed.kernels.devices import upload
from airfed.links.base import Delivery, Round
from airfed.links.radio import BUDGET_SLACK, OVER_BUDGET, RadioLink, round_budget
from airfed.links.readings import Scalar, Unread, hand_over, scalar
from airfed.links.step_streams import for_step
from airfed.radio.fading import Fading
from airfed.radio.gains import Chunk
from airfed.radio.port_rules import PORT_RULES, Accuracy, Budget, Hybrid, power_floor
from airfed.radio.selection import Sounding

if TYPE_CHECKING:
    from torch import Tensor

_MOSTLY_TRUNCATED = "Over 95% of the updates were truncated, so little was learnt. Lower link.threshold."
_SILENCED = (
    "In over 1% of symbols the robust rule took a port on which every subcarrier is truncated, "
    "since eq. (32) scores such a port best. Lower link.threshold or use the accuracy rule."
)
_TIED = (
    "Most symbols used the accuracy rule. At this threshold nearly all ports tie under it, "
    "so it acts as a fixed antenna; it gains only at a higher link.threshold, such as 0.3."
)


@dataclass(frozen=True)
class Ports:
    """What the devices meet at their chosen ports in one round."""

    link: RadioLink
    round_: Round
    peak: Scalar
    """β, the largest magnitude among the values to send; FAir-FL, eq. (15)."""
    power: Float[Tensor, "device slot"]
    """|ĥ|² before path loss. A slot is one subcarrier of one symbol, and carries one parameter."""
    path_gain: Float[Tensor, " device"]
    mismatch: Complex[Tensor, "device slot"] | None
    """h/ĥ, if the knowledge is imperfect."""
    robust_share: Scalar
    silenced_share: Scalar

    @property
    def keep(self) -> Bool[Tensor, "device slot"]:
        """Where |ĥ| ≥ τ."""
        return self.power >= float(power_floor(self.link.threshold))


@dataclass(frozen=True)
class Superposition:
    """The devices' signals added in the air, for γ = 1 and without noise."""

    ports: Ports
    values: Float[Tensor, "device slot"]
    weights: Float[Tensor, " device"]
    signal: Float[Tensor, " slot"]
    """Σ_m ρ_m keep Δ_m."""
    distortion: Float[Tensor, " slot"]
    """What imperfect knowledge adds to it."""
    cost: Float[Tensor, "symbol device"]
    """S, with the path loss."""
    load: Float[Tensor, "symbol device"]
    """‖x‖² [W]; eq. (19)."""
    truncated_share: Scalar


def select_ports(link: RadioLink, values: Float[Tensor, "device slot"], round_: Round) -> Ports:
    """Draw the channel, and let the link's rule pick a port for each device and symbol."""
    low, high = values.aminmax()
    return sound(link, round_, values.shape[1], high.maximum(-low))


def sounding_of(
    link: RadioLink, round_: Round, peak: Scalar, backend: Backend = HOST
) -> tuple[Sounding, Chunk]:
    """Return how the devices find their ports in a round, and the address of its fading."""
    if not (isinstance(link.channel, Fading) and PORT_RULES.is_built_in(link.port_rule)):
        # Other channels and rules are written for NumPy.
        backend = HOST
    gains = link.path_loss.of(round_.devices) if link.path_loss else None
    budget = Budget(link.threshold, link.max_power, link.noise_power, backend.number(peak))
    held = link.coherence == "round"
    sounding = Sounding(link.channel, link.port_rule, budget, gains, link.knowledge, held)
    key = for_step(round_.streams, "fading").key()
    band = link.subcarriers, link.subcarrier_spacing
    return sounding, Chunk(key, range(0), round_.devices, *band, backend=backend)


def sound(link: RadioLink, round_: Round, slots: int, peak: Float[Tensor, ""]) -> Ports:
    peak = peak.detach().double()
    sounding, address = sounding_of(link, round_, peak, backend_for(peak.device))
    found = sounding.select(address, slots, round_.threads)
    gains = sounding.path_gains
    place = functools.partial(upload, device=peak.device)
    return Ports(
        link,
        round_,
        scalar(peak, round_),
        power=place(found.power),
        path_gain=place(np.ones(len(round_.devices)) if gains is None else gains),
        mismatch=None if found.mismatch is None else place(found.mismatch),
        robust_share=scalar(place(found.robust).double().mean(), round_),
        silenced_share=scalar(place(found.silenced).double().mean(), round_),
    )


def superpose(
    ports: Ports, values: Float[Tensor, "device slot"], weights: Float[Tensor, " device"]
) -> Superposition:
    """Invert the channels above the threshold, and add the weighted values; eqs. (13) and (20)."""
    import torch

    if values.shape != ports.power.shape or weights.shape != values.shape[:1]:
        raise ValueError(
            f"The ports are for values of the shape {tuple(ports.power.shape)}, and a weight a row."
        )
    link = ports.link
    weights = weights.double()
    values = values.detach()
    invert = backend_for(values.device).invert
    found = invert(ports.power, power_floor(link.threshold), values, weights, link.subcarriers)
    distortion = torch.zeros_like(found.signal)
    if ports.mismatch is not None:
        # Only the real part meets the real updates.
        distortion = weights @ (values * ports.keep * (ports.mismatch.real - 1)).double()
    cost, load = found.cost / ports.path_gain, found.load / ports.path_gain
    truncated_share = scalar(1 - found.sent / values.numel(), ports.round_)
    return Superposition(ports, values, weights, found.signal, distortion, cost, load, truncated_share)


def peak_scaling(sent: Superposition) -> Float[Tensor, " symbol"]:
    """Keep within P as if every value were β and every weight one; FAir-FL, eq. (14)."""
    return sent.cost.amax(1) * (sent.ports.peak * sent.ports.peak / sent.ports.link.max_power)


def tight_scaling(sent: Superposition) -> Float[Tensor, " symbol"]:
    """Put the neediest device of each symbol exactly at P."""
    return sent.load.amax(1) / sent.ports.link.max_power


def average_scaling(sent: Superposition) -> Float[Tensor, ""]:
    """Let the neediest device spend P on average over the fading, with one γ for the round.

    The mean of keep/|h|² is E1(τ²) for one Rayleigh port, and else each device's own mean over the round.
    """
    from scipy.special import exp1

    link, channel = sent.ports.link, sent.ports.link.channel
    if isinstance(channel, Fading) and channel.ports == 1 and not channel.rician_factor:
        cost = float(exp1(link.threshold**2)) / sent.ports.path_gain
    else:
        cost = sent.cost.sum(0) / len(sent.signal)
    return (mean_squares(sent) * cost).max() * (link.subcarriers / link.max_power)


def mean_squares(sent: Superposition) -> Float[Tensor, " device"]:
    """Return each device's mean of (ρ Δ)²."""
    return sent.values.double().square().mean(1) * sent.weights.square()


def senders(sent: Superposition) -> Float[Tensor, " slot"]:
    """Return the summed weight of the devices that sent in each slot."""
    return sent.weights @ sent.ports.keep.double()


def receive(sent: Superposition, scaling: Tensor | float, divide_by: Tensor | None = None) -> Delivery:
    """Add the noise that 1/γ² = `scaling` leaves, and account for the power; eqs. (21) and (22).

    The estimate is divided by `divide_by` [slot], and is zero where that is.
    """
    import torch

    ports = sent.ports
    link = ports.link
    slots = len(sent.signal)
    scaling = torch.as_tensor(scaling, dtype=torch.float64, device=sent.signal.device).expand(len(sent.cost))
    factor = 1 if divide_by is None else torch.where(divide_by > 0, 1 / divide_by, 0)
    # Only the real part of the noise meets the real updates.
    variance = (scaling * (link.noise_power / 2)).repeat_interleave(link.subcarriers)[:slots] * factor**2
    signal = sent.signal * factor
    noise = random_like(variance, for_step(ports.round_.streams, "noise"), normal=True)
    power = torch.where(scaling[:, None] > 0, sent.load / scaling[:, None], 0)
    distortion = sent.distortion * factor
    noise_variance = variance.mean()
    disturbance = noise_variance + distortion.square().mean()
    metrics: dict[str, Any] = {
        "truncated_share": sent.truncated_share,
        "inversion_cost": sent.cost.mean(),
        "relative_noise": torch.where(noise_variance == 0, 0, noise_variance / (ports.peak * ports.peak)),
        "robust_share": ports.robust_share,
        "noise_variance": noise_variance,
        "snr_db": torch.where(
            disturbance == 0, math.inf, 10 * (signal.square().mean() / disturbance).log10()
        ),
        "peak_power_w": power.max(),
        "energy_j": power.sum() / link.subcarrier_spacing,
        "channel_uses": slots,
        "time_s": len(power) / link.subcarrier_spacing,
    }
    update = (signal + distortion + variance.sqrt() * noise).to(sent.values.dtype)
    alerts = _alerts(sent, most_energy=power.sum(0).max() / link.subcarrier_spacing)
    return hand_over(Unread(update, np.ones(len(sent.values), bool), metrics, alerts=alerts), ports.round_)


def random_like(tensor: Tensor, streams: Streams, *, normal: bool) -> Tensor:
    """Return standard normal or uniform numbers. NumPy draws them, so they are the same on any device."""
    source = streams.generator()
    draw = source.standard_normal if normal else source.random
    return upload(draw(tuple(tensor.shape)), tensor.device)


def _alerts(sent: Superposition, most_energy: Tensor) -> dict[str, Any]:
    ports = sent.ports
    link = ports.link
    alerts = {
        OVER_BUDGET: most_energy > BUDGET_SLACK * round_budget(link, len(sent.signal)),
        _MOSTLY_TRUNCATED: sent.truncated_share > 0.95,
        _SILENCED: (ports.silenced_share > 0.01) & (ports.robust_share > 0),
    }
    nearly_all_tie = link.channel.ports > 1 and link.subcarriers * link.threshold**2 < 0.05
    if nearly_all_tie and isinstance(link.port_rule, Accuracy | Hybrid):
        alerts[_TIED] = ports.robust_share < 0.5
    return alerts
