"""A digital uplink on orthogonal resources, after arXiv 1909.07972.

Devices take equal turns on the whole band, where the source optimises their resource blocks. A packet is
lost by missing its deadline at the Shannon rate, not by a packet error. The server knows the true channel.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated, Literal

from jaxtyping import Float
from pydantic import Field

from airfed.core.component import Count, Positive
from airfed.kernels.arrays import by_symbol
from airfed.kernels.devices import read
from airfed.links.costs import airtime_cost
from airfed.links.delivery import Delivery, DeviceMetrics, rows_of, weighted_sum, with_error
from airfed.links.round import Round
from airfed.links.sparsifiers import TopK
from airfed.radio.port_rules import Strongest
from airfed.radio.settings import Rule, Usage
from airfed.schemes import steps
from airfed.schemes.base import RadioLink
from airfed.schemes.ports import Ports, select_for_slots

if TYPE_CHECKING:
    from torch import Tensor


_SCALE_BITS = 32
_BLOCK_SLOTS = 2**20
"""Rates are worked out for so many slots at a time, which bounds the memory."""
_MOSTLY_LATE = "In some rounds most packets were late. Raise link.airtime, or lower link.bits."


class Digital(RadioLink):
    """Each device quantises its update and sends it in a turn of its own. Late packets are lost.

    A device sends at the Shannon rate of its channel, so a packet that is in time has no errors. After
    arXiv 1909.07972.

    Example:
        >>> from airfed import extend, testing
        >>> testing.check_link(extend.Digital(max_power="0 dBm", bits=2))
    """

    usage = Usage("time-division", working_bytes=4)
    keeps_rows = True

    kind: Literal["digital"] = "digital"
    port_rule: Rule = Strongest()
    """How a device picks the port on which it sends. This scheme truncates nothing, so it heeds `threshold`
    only through a rule that does.
    """
    bits: Annotated[Count, Field(le=32)] = 4
    """The bits for each parameter, which is rounded at random so that its mean is right. 32 sends the floats
    as they are.
    """
    airtime: Annotated[Positive, Field(le=32)] = 1.0
    """The length of each device's turn, as a multiple of the time that an analog scheme takes for a round. A
    longer turn spreads that round's energy, and gets no more. With `sparsify`, a turn shrinks in proportion
    to its packet's bits. A turn counts in full as airtime, even if its packet is through sooner.
    """

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        """Return the weighted mean of the quantised updates that arrive within their turns."""
        size = updates.shape[1] if round_.mask is None else round_.mask.shape[-1]
        payload = self._payload(updates, round_)
        slots = self._turn_for(payload if isinstance(payload, int) else int(payload.max()))
        symbols = slots // self.subcarriers
        # The energy is at most that of an analog round with the whole model.
        power = self.max_power * min(1, math.ceil(size / self.subcarriers) / symbols)
        power = min(power, self.peak_limit or math.inf)
        ports = select_for_slots(self, round_, slots, updates.abs().max())
        carried = self._bits_carried(ports, power)
        arrived = carried[-1] >= payload
        used = ((carried < payload).sum(0) + 1).clamp_max(symbols)
        shares = weights * arrived
        quantised = self._quantise(updates, round_)
        update = (shares / shares.sum().clamp_min(1e-30)).to(updates) @ quantised

        energy = used.double() * power / self.subcarrier_spacing
        cost = round_.charge(airtime_cost(self.radio, slots, len(updates), energy, float(power)))
        # The rows that the receiver has follow from it, so this reading cannot wait for the round's end.
        has_arrived = read({"arrived": arrived})["arrived"]
        outage = 1 - float(has_arrived.mean())
        round_.note(_MOSTLY_LATE, when=outage > 0.5)
        metrics = DeviceMetrics({"arrivals": int(has_arrived.sum()), "outage": outage}, (cost,))
        delivery = Delivery(update, has_arrived, metrics, rows=rows_of(quantised, has_arrived))
        return with_error(delivery, weighted_sum(updates, weights))

    def slots_for(self, parameters: int) -> int:
        """Return the length of a turn.

        Args:
            parameters: How many values the device has to send, before `top-k` selects among them.

        Example:
            >>> from airfed.extend import Digital
            >>> Digital(max_power="0 dBm", airtime=2).slots_for(640)
            1280
        """
        count = self.sparsify.count(parameters) if isinstance(self.sparsify, TopK) else parameters
        return self._turn_for(self._packet_bits(count, parameters))

    def _turn_for(self, packet_bits: int) -> int:
        """Return the subcarrier-symbols of a turn. A packet's indices count like values."""
        values = max(1, math.ceil((packet_bits - self._scale_bits) / self.bits))
        return math.ceil(self.airtime * math.ceil(values / self.subcarriers)) * self.subcarriers

    def _payload(self, updates: Tensor, round_: Round) -> Tensor | int:
        """Return the bits of all devices' packets, or of each one's where they differ."""
        size = updates.shape[1]
        if round_.mask is None or round_.mask.ndim == 1:
            return self._packet_bits(size, size)
        counts = round_.mask.sum(1)
        return counts.new_tensor([self._packet_bits(count, size) for count in counts.tolist()])

    def _packet_bits(self, count: int, size: int) -> int:
        """To name k of d parameters takes log2 (d choose k) bits, at the least."""
        log_choices = math.lgamma(size + 1) - math.lgamma(count + 1) - math.lgamma(size - count + 1)
        return count * self.bits + self._scale_bits + math.ceil(log_choices / math.log(2) - 1e-6)

    @property
    def _scale_bits(self) -> int:
        return _SCALE_BITS if self.bits < 32 else 0

    def _bits_carried(self, ports: Ports, power: float) -> Float[Tensor, "symbol device"]:
        """Return the bits that each device has sent by the end of each symbol, at the Shannon rate."""
        import torch

        devices, slots = ports.power.shape
        snr_at_unit_gain = power / self.subcarriers / max(self.noise_power, 1e-300)
        block = max(1, _BLOCK_SLOTS // slots)
        carried = []
        for start in range(0, devices, block):
            rows = slice(start, start + block)
            gain = ports.power[rows]
            if ports.mismatch is not None:
                gain = gain * ports.mismatch[rows].abs().square()
            snr = gain * ports.path_gain[rows, None] * snr_at_unit_gain
            carried.append(by_symbol(snr.log1p() / math.log(2), self.subcarriers).cumsum(0))
        return torch.cat(carried, dim=1)

    def _quantise(self, updates: Tensor, round_: Round) -> Tensor:
        if self.bits == 32:
            return updates
        rounded = updates.clone()
        streams = round_.transmission.streams.at("rounding")
        for row, device in zip(rounded, round_.devices, strict=True):
            peak = row.abs().max().double()
            step = (2 * peak / (2**self.bits - 1)).clamp_min(1e-300)
            chance = steps.random_like(row, streams.at(device), normal=False)
            row.copy_(((row.double() + peak) / step + chance).floor() * step - peak)
        if round_.mask is not None and round_.mask.ndim == 2:
            rounded *= round_.mask
        return rounded
