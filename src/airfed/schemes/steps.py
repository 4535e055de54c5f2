"""The steps of analog aggregation after `select_ports`, from which each scheme is composed.

A device sends x = γ ρ Δ / h where |h| ≥ τ, and the server divides by γ. A *scaling* gives 1/γ², which
unlike γ stays finite when nobody transmits. All tensors are on the run's device.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from airfed.core.streams import Streams
from airfed.kernels.choice import backend_for
from airfed.kernels.devices import upload
from airfed.links.contract import BUDGET_SLACK, OVER_BUDGET
from airfed.links.costs import airtime_cost
from airfed.links.delivery import Delivery, DeviceMetrics, weighted_sum, with_error
from airfed.links.noise import normal_rows
from airfed.links.round import Round
from airfed.radio.candidates import power_floor
from airfed.radio.port_rules import Accuracy, Hybrid
from airfed.radio.radio import Amplified, Radio, Transmission
from airfed.schemes.attackers import amplify, as_reported
from airfed.schemes.interference import exchange_interference
from airfed.schemes.ports import Ports, for_each_slot

if TYPE_CHECKING:
    from torch import Tensor

    from airfed.schemes.private import WorstCase

_LOUDEST = 1e8
"""A forged value is cut to so many times the largest honest one, or these would vanish in the sum's rounding.
No power limit lets as much pass."""
_MOSTLY_TRUNCATED = (
    "Over 95% of the updates were truncated. Lower link.threshold, or give the devices better CSI."
)
_SILENCED = (
    "In over 1% of symbols the robust rule took a port on which every subcarrier is truncated, "
    "since eq. (32) scores such a port best. The default rule, fewest-truncated, never does."
)
_TIED = (
    "Most symbols used the accuracy rule. At this threshold nearly all ports tie under it, "
    "so it acts as a fixed antenna; the default rule, fewest-truncated, does not."
)


@dataclass(frozen=True)
class Superposition:
    """The devices' signals added in the air, before they are scaled and without noise.

    `superpose` returns it. A device sends γ ρ Δ/ĥ for its weight ρ, its value Δ and the gain ĥ that it
    knows. Here the common scale γ is still one.
    """

    ports: Ports
    """The gains that the values were sent through."""
    values: Float[Tensor, "device slot"]
    """[device, slot], the values Δ that were to be sent, including those that are truncated."""
    weights: Float[Tensor, " device"]
    """[device], the factor ρ on each device's values."""
    signal: Float[Tensor, " slot"]
    """[slot], the weighted sum of the values that were not truncated."""
    distortion: Float[Tensor, " slot"]
    """[slot], what imperfect CSI and errors of synchronisation add to that sum."""
    cost: Float[Tensor, "symbol device"]
    """[symbol, device], the cost S of inversion: the sum of 1/|ĥ|² over the slots that are kept, divided by
    the path gain.
    """
    load: Float[Tensor, "symbol device"]
    """[symbol, device], the power in watts that each symbol would take at γ = 1; FAir-FL, eq. (19). An
    attacker's is that of the values that it reports.
    """
    truncated_share: Float[Tensor, ""]
    """The share of all values that were not sent, since their gain was below the threshold."""
    kept_shares: Float[Tensor, " device"] | float = 1.0
    """[device], the share of its values that each device sent."""
    _true_load: Float[Tensor, "symbol device"] | None = field(default=None, repr=False)
    """Where attackers send."""


def superpose(
    ports: Ports, values: Float[Tensor, "device slot"], weights: Float[Tensor, " device"]
) -> Superposition:
    """Invert the channels above the threshold, and add the weighted values; FAir-FL, eqs. (13) and (20).

    The example of `receive` shows it.

    Args:
        ports: From `select_ports`, for values of the same shape.
        values: [device, slot], what the devices send.
        weights: [device], the factor on each device's values. They need not sum to one.
    """
    import torch

    if values.shape != ports.power.shape or weights.shape != values.shape[:1]:
        raise ValueError(
            f"The ports are for values of the shape {tuple(ports.power.shape)}, and a weight a row."
        )
    link = ports.link
    weights = weights.double()
    values = values.detach()
    invert = backend_for(values.device).invert
    floor, width = power_floor(link.threshold), link.radio.symbol_width
    reported = as_reported(values, ports.round_)
    is_attacked = reported is not values
    if is_attacked:
        loudest = _LOUDEST * reported.abs().max().maximum(ports.peak.to(values))
        values = values.clamp(-loudest, loudest)
    found = invert(ports.power, floor, values, weights, width)
    distortion = torch.zeros_like(found.signal)
    if ports.mismatch is not None:
        distortion = weights @ mismatch_errors(ports, ports.mismatch, values).double()
    cost, load = found.cost / ports.path_gain, found.load / ports.path_gain
    truncated_share = 1 - found.sent.sum() / values.numel()
    kept = found.sent / values.shape[1]
    sent = Superposition(ports, values, weights, found.signal, distortion, cost, load, truncated_share, kept)
    if not is_attacked:
        return sent
    reported_load = invert(ports.power, floor, reported, weights, width).load / ports.path_gain
    return replace(sent, load=reported_load, _true_load=load)


def mismatch_errors(ports: Ports, mismatch: Tensor, values: Tensor) -> Float[Tensor, "device slot"]:
    from torch.nn.functional import pad

    sent = values * ports.keep
    distortions = sent * (mismatch.real - 1)
    if ports.link.radio.packing == 1:
        return distortions
    # A turned subcarrier leaks each of its two parameters into the other: j(a + jb) = -b + ja.
    size = sent.shape[1]
    turned = pad(sent, (0, size % 2)).unflatten(1, (-1, 2)).flip(2)
    turned[..., 0] *= -1
    return distortions + turned.flatten(1)[:, :size] * mismatch.imag


def peak_scaling(sent: Superposition | WorstCase) -> Float[Tensor, " symbol"]:
    """Return FAir-FL's scaling 1/γ² [symbol], for `receive`; eq. (14).

    It keeps each symbol within the power limit even if every value were the round's largest and every
    weight one. So it leaves most of the power unused. The example of `receive` shows that.

    Args:
        sent: From `superpose`, or the worst case that a `public_scaling` gets.
    """
    return sent.cost.amax(1) * (sent.ports.peak * sent.ports.peak / sent.ports.link.max_power)


def tight_scaling(sent: Superposition | WorstCase) -> Float[Tensor, " symbol"]:
    """Return the scaling 1/γ² [symbol] that puts each symbol's highest transmit power exactly at the limit.

    The example of `receive` shows it.

    Args:
        sent: As for `peak_scaling`.
    """
    return sent.load.amax(1) / sent.ports.link.max_power


def average_scaling(sent: Superposition) -> Float[Tensor, ""]:
    """Return one scaling 1/γ² for the round, at which the highest mean power of a device is the limit.

    The mean is over the round, so a single symbol can take far more. Over many fades of one Rayleigh port,
    the mean of keep/|h|² approaches the exponential integral E1(τ²).

    Args:
        sent: From `superpose`.

    Example:
        >>> import numpy as np
        >>> import torch
        >>> from airfed import extend
        >>> link = extend.OverTheAir(max_power="1 mW", threshold=0.3)
        >>> round_ = extend.Round(0, extend.Streams(0), devices=np.arange(2))
        >>> values = torch.ones(2, 64_000)
        >>> ports = extend.select_ports(link, values, round_)
        >>> sent = extend.superpose(ports, values, torch.tensor([0.5, 0.5]))
        >>> delivery = extend.receive(sent, extend.average_scaling(sent))
        >>> watts = delivery.metrics["energy_j"] / delivery.metrics["time_s"] / 2  # Of one device.
        >>> round(watts, 4), delivery.metrics["peak_power_w"] > 0.001
        (0.001, True)
    """
    link = sent.ports.link
    symbols = len(sent.signal) / link.radio.symbol_width
    return sent.load.sum(0).max() / (symbols * link.max_power)


def senders(sent: Superposition) -> Float[Tensor, " slot"]:
    """Return the summed weight [slot] of the devices that sent in each slot, for `receive` to divide by.

    Only `link.senders = "actual"` and `"own"` tell the slots apart. By default, every slot gets the mean over
    the round. Over many fades of one Rayleigh port, that approaches exp(-τ²) of the whole weight.

    Args:
        sent: From `superpose`.

    Example:
        >>> import numpy as np
        >>> import torch
        >>> from airfed import extend
        >>> link = extend.OverTheAir(max_power="1 mW", threshold=0.8, senders="actual")
        >>> round_ = extend.Round(0, extend.Streams(0), devices=np.arange(2))
        >>> values = torch.ones(2, 640)
        >>> ports = extend.select_ports(link, values, round_)
        >>> sent = extend.superpose(ports, values, torch.tensor([0.5, 0.5]))
        >>> extend.senders(sent).unique().tolist()  # Neither device, one or both.
        [0.0, 0.5, 1.0]
    """
    if sent.ports.link.senders != "expected":
        return sent.weights @ sent.ports.keep.double()
    return (sent.weights * sent.kept_shares).sum().expand(len(sent.signal))


def receive(sent: Superposition, scaling: Tensor | float, divide_by: Tensor | None = None) -> Delivery:
    """Add the noise, and return the server's estimate with the round's metrics; FAir-FL, eqs. (21), (22).

    It is the last step of a scheme, and applies `link.peak_limit`. Each call is a transmission: it has noise
    of its own, and charges its airtime and energy to the round. The metrics have these, and the error against
    the weighted sum of the values that `superpose` got. On a shared band, it adds what the other receivers'
    devices send at the same time.

    Args:
        sent: From `superpose`.
        scaling: 1/γ², for each symbol or as one number. The devices multiply by γ and the server divides by
            it, so each parameter gets noise of the variance `scaling` × `link.noise_power`/2.
        divide_by: [slot], by which the estimate is divided. Where it is zero, so is the estimate. Without
            it, `link.senders` decides.

    Example:
        >>> import numpy as np
        >>> import torch
        >>> from airfed import extend
        >>> link = extend.OverTheAir(max_power="1 mW", noise_power="0 W", threshold=0.01)
        >>> round_ = extend.Round(0, extend.Streams(0), devices=np.arange(2))
        >>> values = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
        >>> ports = extend.select_ports(link, values, round_)
        >>> ports.keep.equal(ports.power >= link.threshold**2)
        True
        >>> sent = extend.superpose(ports, values, torch.tensor([0.5, 0.5]))
        >>> tight = extend.receive(sent, extend.tight_scaling(sent))
        >>> tight.update.tolist(), round(tight.metrics["peak_power_w"], 8)
        ([2.0, 3.0], 0.001)
        >>> worst = extend.superpose(ports, torch.full((2, 2), 4.0), torch.tensor([0.5, 0.5]))
        >>> round(extend.receive(worst, extend.peak_scaling(worst)).metrics["peak_power_w"], 8)
        0.00025
    """
    import torch

    ports = sent.ports
    link = ports.link
    radio = link.radio
    slots = len(sent.signal)
    scaling = for_each_symbol(scaling, sent)
    if divide_by is None and link.senders != "own":
        # By their sizes, since weights of both signs may sum to zero.
        sizes = sent.weights.abs()
        divide_by = senders(replace(sent, weights=sizes)) / sizes.sum()
    factor, variance, deviation = _noise_level(ports, scaling, divide_by)
    signal = sent.signal * factor
    noise = _receiver_noise(ports.round_.transmission, signal)
    load = sent.load if sent._true_load is None else sent._true_load
    amplified = amplify(radio, ports.round_, load, scaling, symbols=len(load))
    distortion = sent.distortion
    if amplified.passed is not None:
        distortion = distortion + _clipping(sent, amplified.passed)
    interference = exchange_interference(ports, sent.values, sent.weights, scaling, amplified)
    if interference is not None:
        distortion = distortion + interference
    distortion = distortion * factor
    noise_variance = variance.mean()
    metrics = {
        "truncated_share": sent.truncated_share,
        "inversion_cost": sent.cost.mean() / radio.packing,
        "relative_noise": torch.where(noise_variance == 0, 0, noise_variance / (ports.peak * ports.peak)),
        "robust_share": ports.robust_share,
        "noise_variance": noise_variance,
    }
    if interference is not None:
        metrics["interference_variance"] = (interference * factor).square().mean()
    update = signal.add_(distortion).add_(deviation * noise).to(sent.values.dtype)
    costs = charge_transmission(radio, ports.round_, amplified, radio.analog_slots(slots))
    _note_truncation(sent)
    delivery = Delivery(update, np.ones(len(sent.values), bool), metrics | costs)
    return with_error(delivery, weighted_sum(sent.values, sent.weights))


def for_each_symbol(scaling: Tensor | float, sent: Superposition) -> Float[Tensor, " symbol"]:
    import torch

    scaling = torch.as_tensor(scaling, dtype=torch.float64, device=sent.signal.device)
    symbols = len(sent.cost)
    if scaling.shape not in ((), (1,), (symbols,)):
        raise ValueError(
            f"A scaling must be one number, or one for each of the {symbols} symbols. It has the shape "
            f"{tuple(scaling.shape)}."
        )
    return scaling.expand(symbols)


def _noise_level(
    ports: Ports, scaling: Tensor, divide_by: Tensor | None
) -> tuple[Tensor | int, Tensor, Tensor]:
    """Return the factor on the estimate, and the variance and the deviation [slot] of its noise."""
    import torch

    if divide_by is not None and divide_by.ndim and not divide_by.stride(0):
        divide_by = divide_by[0]
    factor = 1 if divide_by is None else torch.where(divide_by > 0, 1 / divide_by, 0)
    # A parameter sees only one of the noise's two parts.
    variance = scaling * (ports.link.noise_power / 2)
    if ports.noise_gain is None and (divide_by is None or not divide_by.ndim):
        # With few senders, work on each slot would be much of a transmission.
        variance = variance * factor**2
        return factor, for_each_slot(ports, variance), for_each_slot(ports, variance.sqrt())
    variance = for_each_slot(ports, variance) * factor**2
    variance = variance if ports.noise_gain is None else variance * ports.noise_gain
    return factor, variance, variance.sqrt()


def _receiver_noise(transmission: Transmission, like: Tensor) -> Tensor:
    """A network has many further receivers. They use the faster generator."""
    streams = transmission.streams.at("noise")
    if transmission.is_to_the_server:
        return random_like(like, streams, normal=True)
    return normal_rows(like[None], streams, np.zeros(1, int))[0]


def charge_transmission(radio: Radio, round_: Round, amplified: Amplified, slots: int) -> DeviceMetrics:
    """Charge the round for devices that sent at once, and return the metrics of power, energy and airtime."""
    power = amplified.power
    energy = power.sum(0) / radio.settings.subcarrier_spacing
    cost = round_.charge(airtime_cost(radio, slots, len(energy), energy, power.max()))
    round_.note(OVER_BUDGET, when=energy.max() > BUDGET_SLACK * radio.budget(slots))
    if amplified.passed is None:
        return DeviceMetrics({}, (cost,))
    # A scheme that sends exactly at the limit passes it by rounding.
    return DeviceMetrics({"clipped_share": (amplified.passed < 1 - 1e-9).double().mean()}, (cost,))


def _clipping(sent: Superposition, passed: Float[Tensor, "symbol device"]) -> Float[Tensor, " slot"]:
    """Return what the amplifiers add to the sum, by letting only a share of the power pass."""
    ports = sent.ports
    arriving = sent.values * ports.keep
    if ports.mismatch is not None:
        arriving = arriving + mismatch_errors(ports, ports.mismatch, sent.values)
    return sent.weights @ (arriving * for_each_slot(ports, (passed.sqrt() - 1).T))


def random_like(tensor: Tensor, streams: Streams, *, normal: bool) -> Tensor:
    """Return standard normal or uniform numbers. NumPy draws them, so they are the same on any device."""
    source = streams.generator()
    draw = source.standard_normal if normal else source.random
    return upload(draw(tuple(tensor.shape)), tensor.device)


def _note_truncation(sent: Superposition) -> None:
    ports = sent.ports
    link = ports.link
    note = ports.round_.note
    note(_MOSTLY_TRUNCATED, when=sent.truncated_share > 0.95)
    note(_SILENCED, when=(ports.silenced_share > 0.01) & (ports.robust_share > 0))
    nearly_all_tie = link.channel.ports > 1 and link.subcarriers * link.threshold**2 < 0.05
    if nearly_all_tie and isinstance(link.port_rule, Accuracy | Hybrid):
        note(_TIED, when=ports.robust_share < 0.5)
