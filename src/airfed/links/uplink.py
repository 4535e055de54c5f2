"""The experiment's link as its callers use it: the loop, Flower, `airfed link`, a trace and the checks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Int

from airfed.links.base import Around, traits_of
from airfed.links.clock import begin_round, end_round
from airfed.links.computing import Senders
from airfed.links.costs import Cost
from airfed.links.delivery import Delivery, DeviceMetrics
from airfed.links.round import Round, call_uplink, count
from airfed.links.state import State

if TYPE_CHECKING:
    from torch import Tensor


def send_up(
    link: Any,
    messages: Tensor,
    weights: Tensor,
    devices: Int[np.ndarray, " device"],
    round_: Round,
    senders: Senders,
) -> Delivery:
    """Send the devices' messages, and then the model's buffers from each that arrived."""
    delivery = call_uplink(link, messages, weights, devices, round_, senders)
    if senders.buffer_values and not traits_of(link).plans_devices:
        charge_buffers(delivery.costs, devices[delivery.arrived], senders.buffer_values, round_)
    return delivery


def charge_buffers(costs: Sequence[Cost], waiting: np.ndarray, values: int, round_: Round) -> None:
    """Each of the `waiting` devices sends them on the first radio that it used in these costs."""
    uses = []
    for cost in costs:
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
                radio=radio,
                active=symbols / spacing,
            )
        )
    if uses:
        count(round_, "buffer_uses", sum(uses))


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
        population: int,
        buffer_values: int = 0,
        around: Around = Around(),  # noqa: B008
    ) -> Delivery:
        """Return the delivery of round `index`, with the metrics and the notes of the whole round.

        `population` counts all devices, whether they send or not.
        """
        round_ = begin_round(self.seed, index, population, self.state, self.threads)
        senders = Senders(buffer_values=buffer_values, around=around)
        delivery = send_up(link, updates, weights, devices, round_, senders)
        readings = end_round(round_, traits_of(link).radio)
        return replace(delivery, metrics=DeviceMetrics(readings.metrics, round_.costs), notes=readings.notes)
