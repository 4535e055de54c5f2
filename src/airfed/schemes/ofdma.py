"""A digital uplink whose band is shared out anew in each round.

Bands are continuous, and each is spread over all subcarriers, so no device is given those that suit it. The
server knows the true channel and each device's computing time ahead. Packet errors follow arXiv 1909.07972.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

import numpy as np
from jaxtyping import Bool

from airfed.core.component import OR_NONE
from airfed.core.errors import SettingError
from airfed.core.units import FLOAT_BITS, Decibels
from airfed.links.base import Plan, Traits
from airfed.links.computing import NOBODY_IN_TIME, Computing
from airfed.links.delivery import Delivery
from airfed.links.round import Round, senders_of
from airfed.radio.demand import UplinkDemand, UplinkPlan
from airfed.radio.radio import Radio
from airfed.radio.settings import Usage, for_devices
from airfed.schemes import packets, quantiser
from airfed.schemes.allocators import BAND_ALLOCATORS, BandAllocator, EqualBands, LeastEnergy, ShortestRound
from airfed.schemes.rates import data_share
from airfed.training.task import Task

if TYPE_CHECKING:
    from torch import Tensor

_MARGIN = 1e-3
"""Allocations aim this share short of the deadline, since their gains are exact only so far."""
_BEST_FADE = 100
"""No chosen port is likely to have more than this times its mean power."""


class Ofdma(packets.PacketLink):
    """Each device quantises its update, and sends it on a band of its own as soon as it has computed.

    A packet takes as long as it needs at the Shannon rate. So none is lost, unless there is a `deadline` or a
    `waterfall_threshold`.

    Example:
        >>> from airfed import extend, testing
        >>> testing.check_link(extend.Ofdma(max_power="0 dBm", allocation="least-energy"))
    """

    usage = Usage("frequency-division", working_bytes=4)
    _plans_devices: ClassVar[bool] = True

    kind: Literal["ofdma"] = "ofdma"
    allocation: Annotated[BandAllocator, BAND_ALLOCATORS] = ShortestRound()
    """How the band, the powers and the clocks are chosen in each round."""
    waterfall_threshold: Annotated[Decibels | None, OR_NONE] = None
    """Turns on packet errors: with this m, a packet is lost with the probability 1 - exp(-m/SNR), and is not
    sent again. arXiv 1909.07972 has "0.023 dB".
    """

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        """Return the weighted mean of the quantised updates that arrive."""
        deadline = self.deadline or math.inf
        senders = senders_of(round_)
        computing = senders.computing.of(round_.devices) if senders.computing else None
        demand = self._demand(updates, computing, senders.buffer_values, round_)
        demand = replace(demand, bandwidth=senders.band_share * demand.bandwidth)
        plan = packets.planned(self, demand, self.allocation.allocate, updates, round_)

        stops = packets.stops_of(plan, round_, deadline)
        arrived = plan.served & (plan.ends <= stops) & self._is_decoded(plan, demand, round_)
        rounded = self._quantise(updates, round_)

        start = round_.elapsed
        cost = packets.cost_of(self, plan, stops)
        if self.deadline and not (plan.served & (plan.ends <= deadline)).any():
            round_.note(NOBODY_IN_TIME)
            cost = cost._replace(seconds=float(deadline))
        cost = round_.charge(cost)
        if computing:
            if plan.clocks is not None and computing.processor.takes_time:
                computing = replace(computing, clocks=plan.clocks)
            # Nobody waits for a device that has no band, so it stops when the round ends.
            until = np.minimum(stops, cost.duration) if plan.served.any() else stops
            round_.scope("compute", start=start).charge(computing.cost(until))
        return packets.delivered(updates, rounded, weights, arrived, cost)

    def _demand(
        self, updates: Tensor, computing: Computing | None, buffers: int, round_: Round
    ) -> UplinkDemand:
        """The model's buffers travel in the same packet, as floats."""
        demand = packets.demand_of(self, updates, round_)
        demand = replace(
            demand,
            bits=demand.bits + FLOAT_BITS * buffers / data_share(self.radio),
            deadline=(self.deadline or math.inf) * (1 - _MARGIN),
        )
        if computing is None:
            return demand
        return replace(
            demand,
            cycles=computing.cycles * computing.processor.takes_time,
            clocks=computing.clocks,
            delays=computing.delays,
            energy_coefficient=computing.processor.energy_coefficient,
        )

    def _traits(self) -> Traits:
        return (
            super()
            ._traits()
            ._replace(sets_clocks=not isinstance(self.allocation, ShortestRound | EqualBands))
        )

    def _is_decoded(
        self, plan: UplinkPlan, demand: UplinkDemand, round_: Round
    ) -> Bool[np.ndarray, " device"]:
        """The SNR of a packet is the steady one that gives its rate."""
        served = plan.served
        decoded = served.copy()
        if self.waterfall_threshold:
            snr = np.expm1(math.log(2) * demand.bits[served] / (plan.sending * plan.bandwidths)[served])
            streams = round_.transmission.streams.at("packet errors")
            draws = [streams.generator(device).random() for device in round_.devices[served]]
            decoded[served] = draws < np.exp(-self.waterfall_threshold / snr)
        return decoded

    def slots_for(self, parameters: int) -> int:
        """Return one symbol, the least. The round's channel decides how many a packet takes.

        Args:
            parameters: How many values the device has to send.

        Example:
            >>> from airfed.extend import Ofdma
            >>> Ofdma(max_power="0 dBm").slots_for(1000)
            64
        """
        return self.subcarriers

    def plan(self, task: Task) -> Plan:
        plan = super().plan(task)
        if self.deadline and task.server_receives:
            self._require_time_to_send(self.deadline, for_devices(self, len(task.samples)).radio, task)
        if isinstance(self.allocation, LeastEnergy):
            clocks = self.processor.clocks(len(task.samples), task.seed) if self.processor else [math.inf]
            self.allocation.check(min(clocks), self.radio.full_power)
        return plan

    def _require_time_to_send(self, deadline: float, radio: Radio, task: Task) -> None:
        count = len(task.samples)
        values = self.sparsify.count(task.parameters) or 1
        snr = _BEST_FADE * radio.full_power * radio.direct_gains(np.arange(count), task.seed)
        rates = radio.bandwidth * np.log2(1 + snr / (radio.noise_density * radio.bandwidth))
        seconds = quantiser.packet_bits(self.bits, values, values) / rates.clip(min=1e-100)
        if self.processor:
            seconds += self.processor.training_seconds(task)
        if seconds.min() > deadline:
            raise SettingError(
                "link.deadline",
                f"= {deadline:g} s is met by no device: even with the whole band, the first packet takes "
                f"over {seconds.min():.4g} s. Raise it, or lower link.bits.",
            )
