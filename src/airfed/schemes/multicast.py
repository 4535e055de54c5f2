"""Digital packets from one device to all its neighbours, at the Shannon rate of the worst of them.

As on a downlink, the sender has one antenna, and each neighbour listens on the port that its rule picks.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from airfed.kernels.arrays import on_host
from airfed.links.costs import Cost
from airfed.links.round import Round, fitted
from airfed.links.sparsifiers import Dense
from airfed.radio.settings import for_receiver
from airfed.schemes.digital import Digital
from airfed.schemes.rates import data_share, seconds_at_the_worst_rate, uses_of

if TYPE_CHECKING:
    from torch import Tensor


class Disturbance(NamedTuple):
    """What each neighbour of one sender hears beside it, as noise at its mean power."""

    outside: Float[np.ndarray, " neighbour"] | float = 0.0
    """The watts from outside interferers."""
    gains: Float[np.ndarray, " neighbour"] | float = 0.0
    """The summed gains from the slot's other senders, whose packets count as if they lasted all of it."""


def packets_of(
    link: Digital, values: Float[Tensor, "device param"], mask: Bool[Tensor, "#device param"], round_: Round
) -> tuple[Float[Tensor, "device param"], Int[np.ndarray, " device"]]:
    """Return what the packets hold, and their bits. A mask that all devices share need not be named."""
    size = mask.shape[1] if mask.ndim == 2 else int(mask.sum())
    bits = np.broadcast_to(on_host(link._payload(size, mask)), len(values))
    return link._quantise(values, round_) * mask, bits


@dataclass(frozen=True)
class Turn:
    """One time slot, by `link.airtime`."""

    link: Digital
    power: float
    seconds: float = math.inf
    """Without an end, it lasts until its longest packet is through."""

    @classmethod
    def of(cls, link: Digital, bits: int, parameters: int) -> Turn:
        if link.airtime == "needed":
            return cls(link, link.radio.full_power)
        slots, power = link._turn(bits, parameters)
        return cls(link, power, link.radio.airtime(slots, 1).seconds)

    def seconds_needed(
        self, bits: int, values: Tensor, interference: Disturbance, neighbourhood: Round
    ) -> float:
        """The sender stands where the scope's receiver does."""
        changes = {"interferers": (), "sparsify": Dense(), "max_power": self.power}
        link = fitted(self.link.model_copy(update=changes), neighbourhood)
        watts = interference.outside + self.power * interference.gains
        return seconds_at_the_worst_rate(link, bits, values.abs().max(), neighbourhood, watts)

    def cost(self, senders: Int[np.ndarray, " device"], needed: Float[np.ndarray, " device"]) -> Cost:
        radio = self.link.radio
        active = np.minimum(needed, self.seconds)
        seconds = float(needed.max()) if math.isinf(self.seconds) else self.seconds
        energy = self.power * active * data_share(radio)
        uses: dict[str, Any] = uses_of(radio, seconds * radio.bandwidth)
        return Cost(
            "uplink",
            seconds,
            energy,
            peak_power=self.power,
            devices=senders,
            radio=radio,
            active=active,
            **uses,
        )


def interference_in_slots(
    link: Digital,
    positions: Float[np.ndarray, "device 3"],
    neighbours: Sequence[Int[np.ndarray, " neighbour"]],
    slots: Int[np.ndarray, " device"],
    seed: int,
) -> tuple[Disturbance, ...]:
    """Return that of each sender."""
    devices = np.arange(len(positions))
    at_each = [for_receiver(link, position.tolist(), seed) for position in positions]
    outside = np.array([one.noise_power - link.noise_power for one in at_each]) * link.subcarriers
    # [sender, listener], as `Turn.seconds_needed` has them.
    gains = np.array([one.path_loss.of(devices, seed) for one in at_each])
    return tuple(
        Disturbance(outside[own], gains[np.ix_((slots == slots[sender]) & (devices != sender), own)].sum(0))
        for sender, own in enumerate(neighbours)
    )
