"""The experiment's link as its callers use it: the loop, Flower, `airfed link`, a trace and the checks."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Int

from airfed.links.clock import begin_round, end_round
from airfed.links.costs import Cost
from airfed.links.delivery import Delivery, DeviceMetrics
from airfed.links.round import UPLINK, Round
from airfed.links.state import State

if TYPE_CHECKING:
    from torch import Tensor


def send_up(
    link: Any,
    messages: Tensor,
    weights: Tensor,
    devices: Int[np.ndarray, " device"],
    round_: Round,
    buffer_values: int = 0,
) -> Delivery:
    """Send the devices' messages, and then so many values of the model's buffers from each that arrived."""
    delivery = round_.send(UPLINK, link, messages, weights, devices)
    if buffer_values:
        _charge_buffers(delivery, devices[delivery.arrived], buffer_values, round_)
    return delivery


def _charge_buffers(delivery: Delivery, waiting: np.ndarray, values: int, round_: Round) -> None:
    """A device sends them on the first radio that it used."""
    uses = []
    for cost in delivery.costs:
        if not (radio := cost.radio):
            continue
        is_own = np.isin(waiting, cost.devices)
        devices, waiting = waiting[is_own], waiting[~is_own]
        gains = radio.mean_gains(devices, round_.streams.seed)
        if not gains.all():
            raise ValueError("A device with a gain of zero cannot send the model's buffers. Remove it.")
        symbols = radio.buffer_symbols(gains, values)
        spacing = radio.settings.subcarrier_spacing
        uses.append(float(symbols.sum()) * radio.settings.subcarriers)
        round_.charge(
            Cost(
                "uplink",
                seconds=float(symbols.sum()) / spacing,
                energy=radio.full_power * symbols / spacing,
                channel_uses=uses[-1],
                peak_power=radio.full_power if symbols.any() else None,
                devices=devices,
            )
        )
    if uses:
        round_.record(buffer_uses=sum(uses))


@dataclass(frozen=True)
class LinkRounds:
    """Rounds that hold the uplink alone, for a caller that trains elsewhere or not at all."""

    seed: int
    threads: int = 1
    state: State = field(default_factory=State)

    def send(
        self,
        index: int,
        link: Any,
        updates: Tensor,
        weights: Tensor,
        devices: Int[np.ndarray, " device"],
        buffer_values: int = 0,
    ) -> Delivery:
        """Return the delivery of round `index`, with the metrics and the notes of the whole round."""
        round_ = begin_round(self.seed, index, devices, self.state, self.threads)
        delivery = send_up(link, updates, weights, devices, round_, buffer_values)
        readings = end_round(round_)
        return replace(delivery, metrics=DeviceMetrics(readings.metrics, round_.costs), notes=readings.notes)
