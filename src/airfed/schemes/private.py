"""Privacy from the receiver's noise, at a scale that depends on no update; after arXiv 2006.05459.

A value of device m reaches the receiver's antennas with the amplitude γ ρ e. The *exposure* e is one for one
antenna and perfect CSI, and ‖h‖/|ĥ| in general. For the sensitivity kC and the devices' own noise σ,

    μ² = (kC ρ e)² / (N0/(2γ²) + σ² V),

where V = (ρ e)², or the sum of ρ² over all who send in the slot if they are trusted. An update may be
wholly in any one slot, so the largest μ of a transmission counts.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from airfed.kernels.arrays import in_symbols, on_host
from airfed.links.base import Link
from airfed.links.delivery import Delivery
from airfed.links.privacy import LocallyPrivate, PrivacyAccount, privatised
from airfed.links.round import Round
from airfed.plugins.plugin import unwrap
from airfed.radio.candidates import power_floor
from airfed.schemes import steps
from airfed.schemes.base import RadioLink
from airfed.schemes.ports import Ports, select_for_values

if TYPE_CHECKING:
    from torch import Tensor

_DEVIATIONS = 6
"""The devices' noise passes a bound with this margin less than once in 10⁷ times."""


@dataclass(frozen=True)
class WorstCase:
    """What a transmission can take at γ = 1, whatever the clipped updates are. It knows none of them.

    `RadioLink.public_scaling` gets it, and has an example. `peak_scaling` and `tight_scaling` take it too.
    """

    ports: Ports
    """The gains. Its `peak` is the most that a value can be: the clip C, and 6σ of the devices' noise."""
    weights: Float[Tensor, " device"]
    """[device], the factor ρ on each device's values."""
    cost: Float[Tensor, "symbol device"]
    """[symbol, device], the cost S of inversion, as in `Superposition`."""
    noise: float
    """The standard deviation σ of the devices' own noise."""

    @property
    def norm(self) -> Float[Tensor, ""]:
        """The most that a device's values can have as their Euclidean norm."""
        return self.ports.peak + self.noise * math.sqrt(self.ports.power.shape[1])

    @property
    def load(self) -> Float[Tensor, "symbol device"]:
        """[symbol, device], the most power in watts: that of a whole update on the symbol's weakest slot."""
        return self._power(self._largest_inverses, self.cost)

    @property
    def total_load(self) -> Float[Tensor, " device"]:
        """[device], the most that the powers of all symbols can add up to, in watts."""
        return self._power(self._largest_inverses.amax(0), self.cost.sum(0))

    @functools.cached_property
    def _largest_inverses(self) -> Float[Tensor, "symbol device"]:
        """The largest 1/|ĥ|² among the slots that are kept, with the path loss."""
        import torch

        ports = self.ports
        # One pass, where a mask would take several times as long. It replaces what is not above its limit.
        just_below = float(np.nextafter(power_floor(ports.link.threshold), np.float32(0)))
        weakest = torch.threshold_(_in_symbols(ports.power, ports), just_below, math.inf).amin(2)
        return weakest.double().reciprocal() / ports.path_gain

    def _power(self, largest: Tensor, cost: Tensor) -> Tensor:
        """By the triangle inequality, and the concentration of a Gaussian vector's norm."""
        return (self.weights * (self.ports.peak * largest.sqrt() + self.noise * cost.sqrt())).square()


def has_public_scale(link: Any) -> bool:
    """A subclass with an `aggregate` of its own may send anything, so it inherits no `public_scaling`."""
    scheme = unwrap(link)
    if not (isinstance(scheme, RadioLink) and scheme.usage.access == "coherent"):
        return False
    latest = next(cls for cls in type(scheme).__mro__ if vars(cls).keys() & {"public_scaling", "aggregate"})
    return latest is not RadioLink and "public_scaling" in vars(latest)


def private(link: Any, account: PrivacyAccount) -> Link:
    if account.guarantee.thermal_noise is None:
        return LocallyPrivate(link, account)
    return PrivateSum(unwrap(link), account)


@dataclass(frozen=True)
class PrivateSum:
    """It makes the scheme's transmission itself, so that the scheme's code never sees an update."""

    scheme: Any
    account: PrivacyAccount

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        scheme, settings = self.scheme, self.account.guarantee.settings
        peak = updates.new_zeros(()).double() + (settings.clip + _DEVIATIONS * settings.noise)
        ports = select_for_values(scheme, round_, updates.shape[1], peak, weights, keeps_total_power=True)
        sent = steps.superpose(ports, privatised(updates, settings, round_), weights)
        worst = WorstCase(ports, sent.weights, sent.cost, settings.noise)
        scaling = self._accounted(steps.for_each_symbol(scheme.public_scaling(worst), sent), worst)
        return steps.receive(sent, scaling, steps.senders(sent) if scheme.usage.divides_by_senders else None)

    def _accounted(self, scaling: Float[Tensor, " symbol"], worst: WorstCase) -> Float[Tensor, " symbol"]:
        """Return the scaling that keeps any target too, and add its μ to the account."""
        guarantee, round_ = self.account.guarantee, worst.ports.round_
        settings = guarantee.settings
        assert guarantee.thermal_noise
        thermal = guarantee.thermal_noise / 2
        gains = worst.weights.square() * _exposures(worst)
        shifts = settings.sensitivity**2 * gains
        device_noise = settings.noise**2 * (
            _least_senders(worst).maximum(gains) if settings.trusted else gains
        )
        if guarantee.mu_limit:
            needed = (shifts / guarantee.mu_limit**2 - device_noise).amax(1) / thermal
            round_.record(free_share=(scaling >= needed).double().mean())
            scaling = scaling.maximum(needed)
        squares = (shifts / (thermal * scaling[:, None] + device_noise)).where(shifts > 0, 0)
        mu = on_host(squares.amax(0).sqrt())
        if not (mu >= 0).all():
            raise ValueError("A public_scaling must return numbers of 0 or more.")
        self.account.add(mu, round_)
        return scaling


def _exposures(worst: WorstCase) -> Float[Tensor, "symbol device"]:
    """Return the largest e² of each symbol. It is zero where the device sends nothing."""
    ports = worst.ports
    if ports._total_power is not None:
        squares = ports._total_power / ports.power
    elif ports.mismatch is not None:
        # The receiver has the imaginary part too.
        squares = ports.mismatch.abs().square()
    else:
        return (worst.cost > 0).double()
    return _in_symbols(squares.where(ports.keep, 0), ports).amax(2).double()


def _least_senders(worst: WorstCase) -> Float[Tensor, "symbol 1"]:
    """Return the least sum of ρ² among each symbol's slots in which anybody sends."""
    sums = worst.weights.square() @ worst.ports.keep.double()
    by_symbol = _in_symbols(sums[None], worst.ports)
    return by_symbol.where(by_symbol > 0, 1).amin(2)


def _in_symbols(values: Float[Tensor, "device slot"], ports: Ports) -> Float[Tensor, "symbol device width"]:
    return in_symbols(values, ports.link.radio.symbol_width).transpose(0, 1)
