"""Digital packets from one device to all its neighbours, at the Shannon rate of the worst of them.

As on a downlink, the sender has one antenna, and each neighbour listens on the port that its rule picks.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Bool, Float, Int

from airfed.kernels.arrays import on_host
from airfed.links.costs import Cost
from airfed.links.round import Round, fitted
from airfed.links.sparsifiers import Dense
from airfed.radio.settings import for_receiver
from airfed.schemes import quantiser
from airfed.schemes.digital import Digital
from airfed.schemes.rates import data_share, seconds_at_the_worst_rate, uses_of

if TYPE_CHECKING:
    from torch import Tensor


def packets_of(
    link: Digital, values: Float[Tensor, "device param"], mask: Bool[Tensor, "#device param"], round_: Round
) -> tuple[Float[Tensor, "device param"], Int[np.ndarray, " device"]]:
    """Return what the packets hold, and their bits. A mask that all devices share need not be named."""
    streams = round_.transmission.streams.at("rounding")
    rounded = quantiser.quantised(values, link.bits, map(streams.at, round_.devices)) * mask
    counts = np.broadcast_to(on_host(mask.sum(-1)), len(values)).tolist()
    sizes = counts if mask.ndim == 1 else [mask.shape[1]] * len(counts)
    bits = [quantiser.packet_bits(link.bits, count, size) for count, size in zip(counts, sizes, strict=True)]
    return rounded, np.array(bits)


def seconds_to_all(
    link: Digital,
    bits: int,
    values: Tensor,
    interference: Float[np.ndarray, " neighbour"],
    neighbourhood: Round,
) -> float:
    """The sender stands where the scope's receiver does."""
    bare = fitted(link.model_copy(update={"interferers": (), "sparsify": Dense()}), neighbourhood)
    return seconds_at_the_worst_rate(bare, bits, values.abs().max(), neighbourhood, interference)


def cost_of(
    link: Digital, senders: Int[np.ndarray, " device"], seconds: Float[np.ndarray, " device"]
) -> Cost:
    """Return the cost of one slot, which lasts until its longest packet is through."""
    radio = link.radio
    energy = radio.full_power * seconds * data_share(radio)
    uses: dict[str, Any] = uses_of(radio, float(seconds.max()) * radio.bandwidth)
    return Cost(
        "uplink",
        seconds,
        energy,
        peak_power=radio.full_power,
        devices=senders,
        radio=radio,
        active=seconds,
        **uses,
    )


def interference_in_slots(
    link: Digital,
    positions: Float[np.ndarray, "device 3"],
    neighbours: Sequence[Int[np.ndarray, " neighbour"]],
    slots: Int[np.ndarray, " device"],
    seed: int,
) -> tuple[Float[np.ndarray, " neighbour"], ...]:
    """Return the mean watts that each sender's neighbours hear of the slot's other senders, and of outsiders.

    The others count as noise, and as if their packets lasted the whole slot.
    """
    devices = np.arange(len(positions))
    at_each = [for_receiver(link, position.tolist(), seed) for position in positions]
    outside = np.array([one.noise_power - link.noise_power for one in at_each]) * link.subcarriers
    # [sender, listener], as `seconds_to_all` has them.
    heard = np.array([one.path_loss.of(devices, seed) for one in at_each]) * link.radio.full_power
    return tuple(
        outside[own] + heard[np.ix_((slots == slots[sender]) & (devices != sender), own)].sum(axis=0)
        for sender, own in enumerate(neighbours)
    )
