"""A digital uplink in turns, after arXiv 1909.07972.

Devices take turns on the whole band, where the source optimises their resource blocks, as `ofdma` does. A
packet is lost by missing the end of its turn at the Shannon rate. The server knows the true channel.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated, Literal, Self

from jaxtyping import Float
from pydantic import Field, model_validator

from airfed.core.component import Positive, one_message
from airfed.kernels.arrays import by_symbol
from airfed.kernels.devices import read
from airfed.links.costs import airtime_cost
from airfed.links.delivery import Delivery
from airfed.links.round import Round
from airfed.links.sparsifiers import TopK
from airfed.radio.demand import UplinkDemand, UplinkPlan
from airfed.radio.settings import Usage, is_physical
from airfed.schemes import packets, quantiser
from airfed.schemes.ports import Ports, select_for_slots

if TYPE_CHECKING:
    from torch import Tensor


_BLOCK_SLOTS = 2**20
"""Rates are worked out for so many slots at a time, which bounds the memory."""
MOSTLY_LATE = (
    'In some rounds most packets were late. Raise link.airtime or make it "needed", or lower link.bits.'
)
_LONGEST_TURN = 32

_Airtime = Annotated[
    Annotated[Positive, Field(le=_LONGEST_TURN)] | Literal["needed"],
    one_message(f'must be "needed", or a number above 0 up to the limit of {_LONGEST_TURN}.'),
]


class Digital(packets.PacketLink):
    """Each device quantises its update and sends it in a turn of its own. Late packets are lost.

    A device sends at the Shannon rate of its channel, so a packet that is in time has no errors. After
    arXiv 1909.07972.

    Example:
        >>> from airfed import extend, testing
        >>> testing.check_link(extend.Digital(max_power="0 dBm", bits=2))
    """

    usage = Usage("time-division", working_bytes=5)

    kind: Literal["digital"] = "digital"
    airtime: _Airtime = 1.0
    """The length of each device's turn. With "needed", it lasts until the packet is through at full power.
    That is the default where the path loss follows from distances.

    A number is a multiple of the time that an analog scheme takes for a round. A longer turn spreads that
    round's energy, and gets no more. With `sparsify`, a turn shrinks in proportion to its packet's bits. It
    counts in full as airtime, even if its packet is through sooner.
    """

    @model_validator(mode="after")
    def _wait_in_a_real_cell(self) -> Self:
        """A fixed turn would lose the far devices in every round."""
        is_untouched = "airtime" not in self.model_fields_set and self.airtime == 1
        if is_untouched and is_physical(self):
            # The settings are frozen.
            vars(self)["airtime"] = "needed"
        return self

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        """Return the weighted mean of the quantised updates that arrive within their turns."""
        if self.airtime == "needed":
            return self._in_turns_as_needed(updates, weights, round_)
        size = updates.shape[1] if round_.mask is None else round_.mask.shape[-1]
        payload = self._payload(updates.shape[1], round_.mask)
        slots, power = self._turn(payload if isinstance(payload, int) else int(payload.max()), size)
        symbols = slots // self.subcarriers
        ports = select_for_slots(self, round_, slots, updates.abs().max())
        carried = self._bits_carried(ports, power)
        arrived = carried[-1] >= payload
        used = ((carried < payload).sum(0) + 1).clamp_max(symbols)
        rounded = self._quantise(updates, round_)

        energy = used.double() * power / self.subcarrier_spacing
        cost = airtime_cost(self.radio, slots, len(updates), energy, float(power))
        cost = round_.charge(cost._replace(active=used.double() / self.subcarrier_spacing))
        # The rows that the receiver has follow from it, so this reading cannot wait for the round's end.
        has_arrived = read({"arrived": arrived})["arrived"]
        round_.note(MOSTLY_LATE, when=has_arrived.mean() < 0.5)
        return packets.delivered(updates, rounded, weights, has_arrived, cost)

    def _in_turns_as_needed(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        plan = packets.planned(self, packets.demand_of(self, updates, round_), _whole_band, updates, round_)
        rounded = self._quantise(updates, round_)
        stops = packets.stops_of(plan, round_)
        cost = round_.charge(packets.cost_of(self, plan, stops))
        return packets.delivered(updates, rounded, weights, plan.ends <= stops, cost)

    def slots_for(self, parameters: int) -> int:
        """Return the length of a turn, or one symbol where the channel decides it.

        Args:
            parameters: How many values the device has to send, before `top-k` selects among them.

        Example:
            >>> from airfed.extend import Digital
            >>> Digital(max_power="0 dBm", airtime=2).slots_for(640)
            1280
        """
        count = self.sparsify.count(parameters) if isinstance(self.sparsify, TopK) else parameters
        return self._turn_for(quantiser.packet_bits(self.bits, count, parameters))

    def _turn(self, packet_bits: int, parameters: int) -> tuple[int, float]:
        """Return a fixed turn's slots and power. Its energy is at most that of an analog round."""
        slots = self._turn_for(packet_bits)
        power = self.max_power * min(
            1, math.ceil(parameters / self.subcarriers) / (slots // self.subcarriers)
        )
        return slots, min(power, self.peak_limit or math.inf)

    def _turn_for(self, packet_bits: int) -> int:
        """Return the subcarrier-symbols of a turn. A packet's indices count like values."""
        if self.airtime == "needed":
            return self.subcarriers
        values = max(1, math.ceil((packet_bits - quantiser.scale_bits(self.bits)) / self.bits))
        return math.ceil(self.airtime * math.ceil(values / self.subcarriers)) * self.subcarriers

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


def _whole_band(demand: UplinkDemand) -> UplinkPlan:
    return demand.plan(demand.bandwidth, in_turns=True)
