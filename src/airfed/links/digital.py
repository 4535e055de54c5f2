"""A digital uplink on orthogonal resources, after arXiv 1909.07972.

Devices take equal turns on the whole band, where the source optimises their resource blocks. A packet is
lost by missing its deadline at the Shannon rate, not by a packet error. The server knows the true channel.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from airfed.core.component import Count, Positive
from airfed.links import steps
from airfed.links.base import Delivery, Round
from airfed.links.radio import Rival

if TYPE_CHECKING:
    from torch import Tensor


_SCALE_BITS = 32


class Digital(Rival):
    """Each device quantises its update and sends it in a turn of its own. Late packets are lost."""

    kind: Literal["digital"] = "digital"
    bits: Annotated[Count, Field(le=32)] = 4
    """For each parameter, rounded at random so that the mean is right. 32 sends the floats as they are."""
    airtime: Annotated[Positive, Field(le=32)] = 1.0
    """Each device's turn, in lengths of an analog round. A longer one spreads that round's energy."""

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        size, width = updates.shape[1], self.subcarriers
        analog_symbols = math.ceil(size / width)
        symbols = math.ceil(self.airtime * analog_symbols)
        power = self.max_power * min(1, analog_symbols / symbols)
        ports = steps.sound(self, round_, symbols * width, float(updates.abs().max()), updates.device)
        gain = ports.power if ports.mismatch is None else ports.power * ports.mismatch.abs().square()
        snr = gain * ports.path_gain[:, None] * (power / width / max(self.noise_power, 1e-300))
        carried = steps.by_symbol(snr.log1p() / math.log(2), width).cumsum(0)
        payload = size * self.bits + _SCALE_BITS * (self.bits < 32)
        used, arrived = ((carried < payload).sum(0) + 1).clamp_max(symbols), carried[-1] >= payload
        shares = weights * arrived
        update = (shares / shares.sum().clamp_min(1e-30)).to(updates) @ self._quantise(updates, round_)
        metrics = {
            "arrivals": int(arrived.sum()),
            "outage": 1 - float(arrived.double().mean()),
            "peak_power_w": float(power),
            "energy_j": int(used.sum()) * power / self.subcarrier_spacing,
            "channel_uses": int(used.sum()) * width,
            "time_s": int(used.sum()) / self.subcarrier_spacing,
        }
        late = ("In some rounds most packets were late. Raise link.airtime, or lower link.bits.",)
        return Delivery(update, arrived.cpu().numpy(), metrics, notes=late * (metrics["outage"] > 0.5))

    def _quantise(self, updates: Tensor, round_: Round) -> Tensor:
        if self.bits == 32:
            return updates
        rounded = updates.clone()
        for row, device in zip(rounded, round_.devices, strict=True):
            peak = row.abs().max().double()
            step = (2 * peak / (2**self.bits - 1)).clamp_min(1e-300)
            chance = steps.random_like(row, round_.streams.at("rounding", device), normal=False)
            row.copy_(((row.double() + peak) / step + chance).floor() * step - peak)
        return rounded
