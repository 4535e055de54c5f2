"""What digital uplinks ask of a band in a round, and what follows from an allocation. All is in SI units.

A device with the power p and the gain g sends b log2(1 + pg/(n₀b)) bits a second on a band of b hertz.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, fields, replace

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from airfed.core.errors import InputError

PerDevice = Float[np.ndarray, " device"]

_ROUNDING = 1 + 1e-9


@dataclass(frozen=True)
class UplinkPlan:
    """An allocation, with the time and the energy that follow from it.

    `shortest_round`, `least_energy` and `UplinkDemand.plan` return it, and their examples show it.
    """

    bandwidths: PerDevice
    """[device], each one's band in hertz. A device without one is left out of the round."""
    powers: PerDevice
    """[device], each one's transmit power in watts."""
    clocks: PerDevice | None
    """[device], each one's clock in hertz, or None where all keep their highest."""
    in_turns: bool
    """Whether the devices send one after another once all have computed. If not, each sends on its own band
    as soon as it has computed."""
    computing: PerDevice
    """[device], the seconds for which each computes."""
    sending: PerDevice
    """[device], the seconds for which each sends."""
    compute_energy: PerDevice
    """[device], the joules of each one's computing."""
    radio_energy: PerDevice
    """[device], the joules that each one's radio draws."""

    @property
    def served(self) -> Bool[np.ndarray, " device"]:
        """[device], True for each that has a band."""
        return self.bandwidths > 0

    @property
    def ends(self) -> PerDevice:
        """[device], the seconds until each one's packet is through, or zero for one that is left out."""
        if self.in_turns:
            return self.served * (self.computing[self.served].max(initial=0) + self.sending.cumsum())
        return self.served * (self.computing + self.sending)

    @property
    def seconds(self) -> float:
        """The length of the round."""
        return float(self.ends.max())

    @property
    def joules(self) -> float:
        """The energy of all devices."""
        return float(self.compute_energy.sum() + self.radio_energy.sum())


@dataclass(frozen=True)
class UplinkDemand:
    """What the devices have to compute and to send in one round. An allocation of your own gets it.

    Example:
        >>> from airfed import testing
        >>> def more_for_the_weak(demand):
        ...     shares = demand.gains**-0.1
        ...     return demand.plan(demand.bandwidth * shares / shares.sum())
        >>> testing.check_link({"kind": "ofdma", "max_power": "0 dBm", "allocation": more_for_the_weak})
    """

    gains: PerDevice
    """[device], each one's power gain. Under fading, it is the steady gain that gives the same rate."""
    powers: PerDevice
    """[device], each one's limit on its transmit power, in watts."""
    bits: PerDevice
    """[device], the size of each one's packet."""
    cycles: PerDevice
    """[device], the cycles that each must compute first."""
    clocks: PerDevice
    """[device], each one's highest clock, in hertz."""
    delays: PerDevice
    """[device], the seconds that each needs beside its cycles, as a straggler does."""
    bandwidth: float
    """The whole band, in hertz."""
    noise_density: float
    """n₀ in watts a hertz, with the noise figure."""
    energy_coefficient: float = 0.0
    """κ: a cycle at the clock f costs κf² joules."""
    circuit_power: float = 0.0
    """The watts that a radio draws beside its amplifier."""
    amplifier_efficiency: float = 1.0
    """The share of an amplifier's power that it radiates."""
    deadline: float = math.inf
    """The seconds within which a packet must be through."""

    @property
    def computing(self) -> PerDevice:
        """[device], the seconds for which each computes at its highest clock."""
        return self.cycles / self.clocks + self.delays

    def plan(
        self,
        bandwidths: ArrayLike,
        powers: ArrayLike | None = None,
        clocks: ArrayLike | None = None,
        *,
        in_turns: bool = False,
    ) -> UplinkPlan:
        """Return what follows from an allocation, or refuse one that passes a limit.

        Args:
            bandwidths: [device], each one's band in hertz. With zero, a device is left out.
            powers: [device], in watts. By default, each sends at its limit.
            clocks: [device], in hertz. By default, each computes at its highest.
            in_turns: Whether the devices send one after another, so that each may have the whole band.
        """
        bands = _within("bandwidths", bandwidths, np.full(len(self.gains), self.bandwidth))
        if not in_turns and bands.sum() > self.bandwidth * _ROUNDING:
            raise InputError(f"The bandwidths add up to {bands.sum():.9g} Hz, past {self.bandwidth:.9g} Hz.")
        used = self.powers if powers is None else _within("powers", powers, self.powers)
        chosen = None if clocks is None else _within("clocks", clocks, self.clocks)
        running = self.clocks if chosen is None else chosen
        served = bands > 0
        if not (running.all() and used[served].all()):
            raise InputError("Each device needs a clock above zero, and each that has a band a power too.")
        sending = served * sending_time(self, np.where(served, bands, 1), np.where(served, used, 1))
        return UplinkPlan(
            bands,
            used,
            chosen,
            in_turns,
            computing=self.cycles / running + self.delays,
            sending=sending,
            compute_energy=self.energy_coefficient * self.cycles * running**2,
            radio_energy=(used / self.amplifier_efficiency + self.circuit_power) * sending,
        )


def sending_time(demand: UplinkDemand, bands: PerDevice | float, powers: PerDevice) -> PerDevice:
    snr = powers * demand.gains / (demand.noise_density * bands)
    return demand.bits * math.log(2) / (bands * np.log1p(snr))


def among(demand: UplinkDemand, rows: Bool[np.ndarray, " device"]) -> UplinkDemand:
    arrays = {field.name: getattr(demand, field.name) for field in fields(demand)}
    return replace(demand, **{name: value[rows] for name, value in arrays.items() if np.ndim(value)})


def _within(name: str, given: ArrayLike, limits: PerDevice) -> PerDevice:
    values = np.array(given, float)
    if values.shape not in ((), limits.shape):
        raise InputError(f"The {name} must be one number for each of the {len(limits)} devices.")
    values = np.full(limits.shape, values)
    for device in np.flatnonzero(~((values >= 0) & (values <= limits * _ROUNDING))):
        raise InputError(f"The {name} must lie from 0 to {limits[device]:.9g}, unlike {values[device]:.9g}.")
    return values
