"""What the digital uplinks share: quantised packets, which arrive whole or not at all."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Bool

from airfed.kernels.arrays import on_host
from airfed.kernels.devices import upload
from airfed.links.costs import Cost
from airfed.links.delivery import Delivery, DeviceMetrics, rows_of, weighted_sum, with_error
from airfed.links.round import Round, senders_of
from airfed.plugins.plugin import unwrap
from airfed.radio.demand import PerDevice, UplinkDemand, UplinkPlan
from airfed.radio.port_rules import Strongest
from airfed.radio.settings import Rule
from airfed.schemes import quantiser
from airfed.schemes.base import RadioLink
from airfed.schemes.rates import PacketFading, data_share, uses_of

if TYPE_CHECKING:
    from torch import Tensor

_MOST_PASSES = 6
_SETTLED = 1e-4
"""The share by which a steady gain may still differ from the one that was planned for."""
_NO_GAIN = 1e-30


class PacketLink(RadioLink):
    keeps_rows = True

    port_rule: Rule = Strongest()
    """How a device picks the port on which it sends. This scheme truncates nothing, so it heeds `threshold`
    only through a rule that does.
    """
    bits: quantiser.Bits = 4
    """The bits for each parameter, which is rounded at random so that its mean is right. 32 sends the floats
    as they are.
    """

    def _payload(self, size: int, mask: Tensor | None) -> Tensor | int:
        """Return the bits of all devices' packets, or of each one's where they differ."""
        if mask is None or mask.ndim == 1:
            return quantiser.packet_bits(self.bits, size, size)
        counts = mask.sum(1)
        return counts.new_tensor([quantiser.packet_bits(self.bits, count, size) for count in counts.tolist()])

    def _quantise(self, updates: Tensor, round_: Round) -> Tensor:
        streams = round_.transmission.streams.at("rounding")
        rounded = quantiser.quantised(updates, self.bits, map(streams.at, round_.devices))
        mask = round_.mask
        return rounded * mask if mask is not None and mask.ndim == 2 else rounded


def takes_what_it_needs(link: object) -> bool:
    """Tell whether a link sends for as long as its packets need, and so has no budget of energy."""
    scheme = unwrap(link)
    return isinstance(scheme, PacketLink) and getattr(scheme, "airtime", "needed") == "needed"


def demand_of(link: PacketLink, updates: Tensor, round_: Round) -> UplinkDemand:
    """Return what devices that are ready have to send, at their mean gains. Pilots lengthen a packet."""
    radio = link.radio
    ones = np.ones(len(updates))
    return UplinkDemand(
        gains=radio.direct_gains(round_.devices, round_.streams.seed).clip(min=_NO_GAIN),
        powers=radio.full_power * ones,
        bits=on_host(link._payload(updates.shape[1], round_.mask)) * ones / data_share(radio),
        cycles=0 * ones,
        clocks=ones,
        delays=0 * ones,
        bandwidth=radio.bandwidth,
        noise_density=radio.noise_density,
        circuit_power=float(link.circuit_power),
        amplifier_efficiency=link.amplifier_efficiency,
    )


def planned(
    link: PacketLink,
    demand: UplinkDemand,
    allocate: Callable[[UplinkDemand], UplinkPlan],
    updates: Tensor,
    round_: Round,
) -> UplinkPlan:
    """Return the allocation for this round's fading, with the times that the packets really take.

    The steady gain that stands for a fading one depends a little on the SNR, and so on the allocation. A few
    passes settle both.
    """
    even = demand.plan(demand.bandwidth / len(updates))
    seconds = min(float(even.sending.max()), demand.deadline)
    fading = PacketFading.drawn(link, round_, seconds, updates.abs().max())
    if math.isinf(demand.deadline) and not fading.powers.any(axis=1).all():
        raise ValueError("A device with a gain of zero never gets its packet through. Remove it.")
    snr = even.powers / (demand.noise_density * even.bandwidths)
    gains = fading.steady_gains(snr).clip(min=_NO_GAIN)
    for _ in range(_MOST_PASSES):
        plan = allocate(replace(demand, gains=gains.copy()))
        served = plan.served
        snr[served] = plan.powers[served] / (demand.noise_density * plan.bandwidths[served])
        assumed, gains = gains, fading.steady_gains(snr).clip(min=_NO_GAIN)
        if np.allclose(gains, assumed, rtol=_SETTLED, atol=0):
            break
    return replace(demand, gains=gains).plan(
        plan.bandwidths, plan.powers, plan.clocks, in_turns=plan.in_turns
    )


def stops_of(plan: UplinkPlan, round_: Round, deadline: float = math.inf) -> PerDevice:
    """Return when each device must stop: at the deadline, or once its battery is empty."""
    stops = np.full(len(plan.sending), deadline)
    left = senders_of(round_).energy_left
    if left is None:
        return stops
    left = left[round_.devices].clip(min=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        while_computing = plan.computing * left / plan.compute_energy
        while_sending = plan.ends - plan.sending * (1 - (left - plan.compute_energy) / plan.radio_energy)
    causes = [plan.compute_energy > left, plan.compute_energy + plan.radio_energy > left]
    return np.minimum(stops, np.select(causes, [while_computing, while_sending], math.inf))


def cost_of(link: PacketLink, plan: UplinkPlan, stops: PerDevice) -> Cost:
    """A device that must stop does so, whether its packet is through or not."""
    radio = link.radio
    sending = (plan.sending - (plan.ends - stops).clip(min=0)).clip(min=0)
    uses: dict[str, Any] = uses_of(radio, float(plan.bandwidths @ sending))
    return Cost(
        "uplink",
        seconds=float(np.minimum(plan.ends, stops).max()),
        energy=plan.powers * sending * data_share(radio),
        peak_power=float(plan.powers[sending > 0].max(initial=0)),
        radio=radio,
        active=sending,
        **uses,
    )


def delivered(
    updates: Tensor, rounded: Tensor, weights: Tensor, arrived: Bool[np.ndarray, " device"], cost: Cost
) -> Delivery:
    """Return the weighted mean of the packets that arrived."""
    shares = weights * upload(arrived, weights.device)
    update = (shares / shares.sum().clamp_min(1e-30)).to(updates) @ rounded
    metrics = DeviceMetrics({"arrivals": int(arrived.sum()), "outage": 1 - float(arrived.mean())}, (cost,))
    delivery = Delivery(update, arrived, metrics, rows=rows_of(rounded, arrived))
    return with_error(delivery, weighted_sum(updates, weights))
