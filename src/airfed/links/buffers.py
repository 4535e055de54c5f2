"""What it costs to send a model's buffers, such as BatchNorm's statistics, beside its update.

A variance must stay positive, and would set an analog scale far too low. So buffers go as a digital message
without errors. After the round's update, each device whose update arrived takes the whole band in turn, at
its full power P. It sends at the Shannon rate of its mean SNR, log2(1 + g P / (F N0)) bits a channel use.
"""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from airfed.kernels.arrays import on_host
from airfed.links.base import Delivery, Round
from airfed.links.finding import mean_gains
from airfed.links.ledger import Ledger
from airfed.links.radio import RadioLink, require_room

_BITS_IN_A_VALUE = 32

Delivered = TypeVar("Delivered", bound=Delivery)


def with_buffers(link: RadioLink, delivery: Delivered, round_: Round, values: int) -> Delivered:
    """Add the cost of so many values from each device to a round's metrics, and their time to its clock."""
    if not values:
        return delivery
    power = min(link.max_power, link.peak_limit or link.max_power)
    gains = mean_gains(link, round_)[on_host(delivery.arrived)]
    snr = gains * power / link.subcarriers / max(link.noise_power, 1e-200)
    if not snr.all():
        raise ValueError("A device with a gain of zero cannot send the model's buffers. Remove it.")
    bits_a_symbol = link.subcarriers * np.log1p(snr) / np.log(2)
    symbols = float(np.ceil(values * _BITS_IN_A_VALUE / bits_a_symbol).sum())
    seconds = symbols / link.subcarrier_spacing

    metrics: dict[str, Any] = {**delivery.metrics, "buffer_uses": symbols * link.subcarriers}
    costs = {"channel_uses": metrics["buffer_uses"], "time_s": seconds, "energy_j": power * seconds}
    metrics |= {name: metrics.get(name, 0) + cost for name, cost in costs.items()}
    if symbols:
        metrics["peak_power_w"] = max(float(metrics.get("peak_power_w", 0)), power)
    require_room(link, float(metrics["time_s"]))

    ledger = Ledger.within(delivery.memory)
    if clock := ledger.read("clock"):
        ledger.write("clock", {"now": np.array(clock["now"] + seconds)})
    return replace(delivery, metrics=metrics, memory={**delivery.memory, **ledger.kept})
