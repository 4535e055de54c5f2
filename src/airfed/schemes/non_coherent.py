"""Aggregation by energy, without channel state information (CSI); compare arXiv 2605.07263.

Each device turns each value by a random phase, so that a channel which stays, or has a line of sight, leaves
no bias from the signals' interference.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Literal

import numpy as np
from jaxtyping import Float

from airfed.core.streams import Streams
from airfed.kernels.arrays import by_symbol
from airfed.kernels.devices import upload
from airfed.links.delivery import Delivery, weighted_sum, with_error
from airfed.links.round import Round
from airfed.radio.port_rules import Strongest
from airfed.radio.settings import Rule, Usage
from airfed.schemes import steps
from airfed.schemes.attackers import amplify, as_reported
from airfed.schemes.base import RadioLink
from airfed.schemes.ports import Ports, select_for_slots

if TYPE_CHECKING:
    from torch import Tensor


class NonCoherent(RadioLink):
    """Devices send √|ρΔ| on one of two subcarriers by its sign, and the server subtracts their energies.

    Here ρΔ is a device's weighted value. Nobody needs to know the fading, but a round takes twice the
    symbols. Compare arXiv 2605.07263.

    Example:
        >>> from airfed import extend, testing
        >>> testing.check_link(extend.NonCoherent(max_power="0 dBm"))
    """

    usage = Usage("non-coherent", limit="average", working_bytes=24)

    kind: Literal["non-coherent"] = "non-coherent"
    port_rule: Rule = Strongest()
    """How a device picks the port on which it sends. This scheme truncates nothing, so it heeds `threshold`
    only through a rule that does.
    """

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        """Send each weighted value as an energy, and return the positive energy less the negative."""
        size = updates.shape[1]
        reported = as_reported(updates, round_)
        ports = select_for_slots(self, round_, self.slots_for(size), reported.abs().max())
        energies, load = self._energies(updates, weights, ports)
        reported_load = load if reported is updates else self._energies(reported, weights, ports)[1]
        # It takes twice the symbols of an analog round, and spreads that round's energy over them.
        symbols = math.ceil(size / self.subcarriers)
        scaling = reported_load.sum(0).max() / (symbols * self.max_power)
        amplified = amplify(self.radio, round_, load, scaling.expand(len(load)), symbols)
        if amplified.passed is not None:
            passed = amplified.passed.T.to(energies).repeat_interleave(self.subcarriers, 1)
            energies = energies * passed[:, : 2 * size]

        gains = ports.true_power
        streams = round_.transmission.streams.at("noise")
        heard = _add_with_random_phases((energies * gains).sqrt(), round_.devices, streams)
        heard += (scaling * self.noise_power / 2).sqrt() * steps.random_like(heard, streams, normal=True)
        positive, negative = heard.square().sum(0).view(size, 2).T
        # Choosing among ports raises the mean gain above one.
        mean_gain = gains.double().mean() if self.channel.ports > 1 else 1
        update = (positive - negative) / mean_gain

        metrics = steps.charge_transmission(self.radio, round_, amplified, 2 * size)
        delivery = Delivery(update.to(updates), np.ones(len(updates), bool), metrics)
        return with_error(delivery, weighted_sum(updates, weights))

    def _energies(
        self, updates: Tensor, weights: Tensor, ports: Ports
    ) -> tuple[Float[Tensor, "device slot"], Float[Tensor, "symbol device"]]:
        """Return what is to arrive on each subcarrier, and the power that each symbol takes at γ = 1."""
        import torch

        weighted = weights.to(updates.dtype)[:, None] * updates
        energies = torch.stack([weighted, -weighted], dim=2).clamp_min(0).flatten(1)
        return energies, by_symbol(energies, self.subcarriers) / ports.path_gain

    def slots_for(self, parameters: int) -> int:
        """Return two for each value, one for each sign.

        Args:
            parameters: How many values the device has to send.

        Example:
            >>> from airfed.extend import NonCoherent
            >>> NonCoherent(max_power="0 dBm").slots_for(100)
            200
        """
        return 2 * parameters


def _add_with_random_phases(
    amplitudes: Float[Tensor, "device slot"], devices: np.ndarray, streams: Streams
) -> Float[Tensor, "2 slot"]:
    """Return the real and the imaginary part of the sum. The random phase hides the channel's own."""
    total = amplitudes.new_zeros(2, amplitudes.shape[1]).double()
    for row, device in zip(amplitudes, devices, strict=True):
        turns = streams.generator("phases", device).random(len(row), np.float32)
        phases = 2 * math.pi * upload(turns, row.device)
        total[0] += row * phases.cos()
        total[1] += row * phases.sin()
    return total
