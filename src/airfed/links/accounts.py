"""What a transmission costs, what the amplifier lets through, and how far the result is from the truth."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxtyping import Float

from airfed.links.base import Delivery, Round
from airfed.links.radio import RadioLink, timeline_of
from airfed.links.readings import scalar

if TYPE_CHECKING:
    from torch import Tensor


class Amplified(NamedTuple):
    power: Float[Tensor, "symbol device"]
    """What goes out [W]."""
    passed: Float[Tensor, "symbol device"] | None
    """Its share of the power that was asked for. None where there is no limit."""


def amplify(link: RadioLink, load: Float[Tensor, "symbol device"], scaling: Tensor) -> Amplified:
    """Send at γ² = 1/`scaling` [symbol] what takes the power `load` at γ = 1."""
    import torch

    power = torch.where(scaling[:, None] > 0, load / scaling[:, None], 0)
    limit = link.peak_limit
    if limit is None:
        return Amplified(power, None)
    return Amplified(power.clamp_max(limit), (limit / power).clamp_max(1))


def costs(link: RadioLink, amplified: Amplified, slots: int) -> dict[str, Any]:
    """Return the metrics of power, energy and airtime. The pilots are the server's, and cost no energy."""
    power = amplified.power
    timeline = timeline_of(link)
    pilot_uses = timeline.pilots(len(power)) * link.subcarriers
    metrics = {
        "peak_power_w": power.max(),
        "energy_j": power.sum() / link.subcarrier_spacing,
        "channel_uses": slots + pilot_uses,
        "time_s": timeline.airtime(len(power)),
    }
    if timeline.sounding:
        metrics["pilot_uses"] = pilot_uses
    if amplified.passed is not None:
        # A scheme that sends exactly at the limit passes it by rounding.
        metrics["clipped_share"] = (amplified.passed < 1 - 1e-9).double().mean()
    return metrics


def with_error(delivery: Delivery, error_free: Float[Tensor, " param"], round_: Round) -> Delivery:
    """Add the metrics of the whole error, whatever its causes, against the update of a perfect channel."""
    error_free = error_free.detach().double()
    error = (delivery.update.detach() - error_free).square().sum()
    # No error is none even where there was nothing to send.
    relative = error.where(error == 0, error / error_free.square().sum())
    metrics = {
        "aggregation_error": scalar(relative, round_),
        "snr_db": scalar(-10 * relative.log10(), round_),
    }
    return replace(delivery, metrics={**delivery.metrics, **metrics})


def weighted_sum(updates: Float[Tensor, "device param"], weights: Tensor) -> Float[Tensor, " param"]:
    return weights.to(updates.dtype) @ updates
