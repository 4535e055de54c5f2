"""What an analog transmission costs, and what the amplifier lets through."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from jaxtyping import Float

from airfed.links.radio import RadioLink, timeline_of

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
