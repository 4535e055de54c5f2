"""The radio: what all schemes share, apart from how any of them sends."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from airfed.core.errors import SettingError
from airfed.core.streams import Streams
from airfed.core.units import FLOAT_BITS
from airfed.kernels.backend import Backend
from airfed.kernels.choice import HOST
from airfed.radio import arrays
from airfed.radio.beamforming.finder import finder_for_array
from airfed.radio.beamforming.paths import Paths
from airfed.radio.candidates import Budget
from airfed.radio.csi import ChannelEstimator
from airfed.radio.gains import Chunk
from airfed.radio.port_rules import Random, first_memory_of, total_power
from airfed.radio.selection import PortFinder
from airfed.radio.settings import RadioSettings, Usage, path_gains_of
from airfed.radio.synchronisation import Misalignment
from airfed.radio.timeline import Timeline

if TYPE_CHECKING:
    from torch import Tensor


class Transmission(NamedTuple):
    """Who sends, when, and from which random numbers."""

    index: int  # type: ignore[assignment]
    """Of the round."""
    devices: Int[np.ndarray, " device"]
    streams: Streams
    """For what is drawn anew in each transmission."""
    round_streams: Streams
    """For what lasts the round."""
    run_streams: Streams
    round_start: float | None
    """In seconds from the start of the run, if the round has a clock."""
    elapsed: float
    """The seconds from the start of the round."""

    @property
    def is_to_the_server(self) -> bool:
        return not self.run_streams.address


class Airtime(NamedTuple):
    seconds: float
    channel_uses: int
    pilot_uses: int | None


class Amplified(NamedTuple):
    power: Float[Tensor, "symbol device"]
    """What goes out [W]."""
    passed: Float[Tensor, "symbol device"] | None
    """Its share of the power that was asked for. None where there is no limit."""


class ChannelSnapshot(NamedTuple):
    """What the server knows of a flat channel."""

    paths: Paths
    bits: int | None
    noise: float
    """N0 over the power that a device has for one parameter."""


@dataclass(frozen=True)
class Radio:
    """The channel, the path loss, the ports, the pilots, the array and the amplifiers, for one scheme.

    It keeps nothing: its answers follow from the settings and the `Transmission`. A *slot* is one
    subcarrier of one symbol.
    """

    settings: RadioSettings
    usage: Usage
    slots_for: Callable[[int], int]
    """Gives the slots in which one device sends a model of so many parameters."""
    schedules_by_gain: bool = False

    @property
    def packing(self) -> int:
        """The parameters in one slot."""
        return 2 if self.settings.packing == "complex" else 1

    @property
    def symbol_width(self) -> int:
        """The parameters in one analog symbol."""
        return self.packing * self.settings.subcarriers

    def analog_slots(self, parameters: int) -> int:
        return math.ceil(parameters / self.packing)

    @property
    def bandwidth(self) -> float:
        """[Hz]."""
        return self.settings.subcarriers * self.settings.subcarrier_spacing

    @property
    def noise_density(self) -> float:
        """[W/Hz], with the noise figure. It stays above zero, so that a rate stays finite."""
        return max(self.settings.noise_power, 1e-100) / self.settings.subcarrier_spacing

    def budget(self, slots: float) -> float:
        """Return the energy [J] that one device may spend on so many slots."""
        settings = self.settings
        return settings.max_power * math.ceil(slots / settings.subcarriers) / settings.subcarrier_spacing

    @property
    def timeline(self) -> Timeline:
        settings = self.settings
        sounding = settings.sounding if self._needs_gains else None
        paths = arrays.sounded_paths(settings)
        return Timeline(settings.subcarrier_spacing, settings.channel.ports, sounding, paths=paths)

    @property
    def _needs_gains(self) -> bool:
        """A scheme that detects energy needs them only to choose ports or devices by them."""
        settings = self.settings
        chooses_ports = settings.channel.ports > 1 and not isinstance(settings.port_rule, Random)
        return self.usage.access != "non-coherent" or chooses_ports or self.schedules_by_gain

    def airtime(self, slots: int, devices: int) -> Airtime:
        """Return what a transmission takes. Under time division, each turn has soundings of its own."""
        turns = devices if self.usage.access == "time-division" else 1
        timeline = self.timeline
        symbols = math.ceil(slots / self.settings.subcarriers)
        pilot_uses = turns * timeline.pilots(symbols) * self.settings.subcarriers
        seconds = turns * timeline.airtime(symbols)
        return Airtime(seconds, turns * slots + pilot_uses, pilot_uses if timeline.sounding else None)

    def amplify(self, load: Float[Tensor, "symbol device"], scaling: Float[Tensor, " symbol"]) -> Amplified:
        """Send at γ² = 1/`scaling` what takes the power `load` at γ = 1."""
        import torch

        power = torch.where(scaling[:, None] > 0, load / scaling[:, None], 0)
        limit = self.settings.peak_limit
        if limit is None:
            return Amplified(power, None)
        return Amplified(power.clamp_max(limit), (limit / power).clamp_max(1))

    @property
    def full_power(self) -> float:
        return min(self.settings.max_power, self.settings.peak_limit or math.inf)

    def buffer_symbols(
        self, gains: Float[np.ndarray, " device"], values: int
    ) -> Float[np.ndarray, " device"]:
        """Return the symbols in which each device sends so many values, such as BatchNorm's statistics.

        A variance must stay positive, and would set an analog scale far too low. So buffers go as a digital
        message without errors. Each device takes the whole band in turn, at its full power P. It sends at the
        Shannon rate of its mean SNR, log2(1 + g P / (F N0)) bits a channel use.
        """
        subcarriers = self.settings.subcarriers
        snr = gains * self.full_power / subcarriers / max(self.settings.noise_power, 1e-200)
        bits_a_symbol = subcarriers * np.log1p(snr) / np.log(2)
        return np.ceil(values * FLOAT_BITS / bits_a_symbol.clip(min=1e-200))

    @property
    def fading_lasts(self) -> bool:
        """Whether what a device learns of its channel can hold for more than one symbol."""
        settings = self.settings
        return settings.coherence != "symbol" or settings.channel.follows_time(settings.subcarriers)

    @property
    def first_memory(self) -> np.ndarray | None:
        """What the port rule remembers of one device before its first choice, if it has a memory."""
        return first_memory_of(self.settings.port_rule, self.settings.channel.ports)

    def direct_gains(self, devices: Int[np.ndarray, " device"], seed: int) -> Float[np.ndarray, " device"]:
        gains = path_gains_of(self.settings, devices, seed)
        return np.ones(len(devices)) if gains is None else gains

    def mean_gains(self, devices: Int[np.ndarray, " device"], seed: int) -> Float[np.ndarray, " device"]:
        """Return each device's mean power gain, summed over the antennas. A surface has random phases."""
        settings = self.settings
        direct = self.direct_gains(devices, seed)
        reflected = settings.surface.elements * arrays.element_gains(settings, direct, devices, seed)
        return (direct + reflected) * settings.server.antennas

    def gains_at_start(self, transmission: Transmission, slots: int) -> Float[np.ndarray, " device"]:
        """Return what a scheduler can know of each device's power gain."""
        finder = self._for_one_antenna(transmission, slots)
        seed = transmission.streams.seed
        if arrays.has_array(self.settings):
            channel = arrays.array_channel(self.settings, finder, seed)
            return channel.first_paths().mean_gains() if self.fading_lasts else channel.mean_gains
        gains = self.direct_gains(transmission.devices, seed)
        if not self.fading_lasts:
            return gains
        return gains * total_power(finder.first_look())[0].max(axis=1) / self.settings.subcarriers

    def snapshot(self, transmission: Transmission, slots: int) -> ChannelSnapshot:
        """Movable antennas count as a fixed array here, which is a lower bound on their gain."""
        settings = self.settings
        finder = self._for_one_antenna(transmission, slots)
        channel = arrays.array_channel(settings, finder, transmission.streams.seed)
        noise = settings.noise_power * self.symbol_width / settings.max_power
        return ChannelSnapshot(channel.first_paths(), settings.surface.bits, noise)

    def finder(
        self,
        transmission: Transmission,
        slots: int,
        peak: float | Tensor = 1.0,
        backend: Backend = HOST,
        sizes: Float[np.ndarray, " device"] | None = None,
        memory: np.ndarray | None = None,
    ) -> PortFinder:
        """Return what draws the channel of a transmission, and picks its ports and beams.

        `sizes` are the amplitudes with which the devices should arrive, up to a factor. A beam goes by them.
        `memory` is the port rule's.
        """
        settings = self.settings
        if not arrays.has_array(settings):
            return self._for_one_antenna(transmission, slots, peak, backend, memory)
        finder = self._for_one_antenna(transmission, slots, peak, HOST, memory)
        channel = arrays.array_channel(settings, finder, transmission.streams.seed)
        weights, beam = arrays.aim_for(settings, transmission.devices, sizes)
        return finder_for_array(finder, settings.server, channel, weights, beam)

    def _for_one_antenna(
        self,
        transmission: Transmission,
        slots: int,
        peak: float | Tensor = 1.0,
        backend: Backend = HOST,
        memory: np.ndarray | None = None,
    ) -> PortFinder:
        settings = self.settings
        if settings.channel.needs_numpy or settings.port_rule.needs_plain_gains or memory is not None:
            backend = HOST
        estimator = ChannelEstimator(
            settings.channel,
            replace(self.timeline, start=self._start(transmission, slots)),
            settings.subcarriers,
            settings.knowledge,
            held=settings.coherence != "symbol",
            frozen=settings.coherence == "run",
        )
        # Two parameters on a subcarrier share its power.
        power = settings.max_power / self.packing
        budget = Budget(settings.threshold, power, settings.noise_power, backend.number(peak))
        misalignment = None
        if settings.phase_error or settings.timing_error:
            phase_is_held = settings.phase_coherence == "round"
            misalignment = Misalignment(settings.phase_error, phase_is_held, settings.timing_error)
        path_gains = path_gains_of(settings, transmission.devices, transmission.streams.seed)
        address = self._address(transmission, backend)
        return PortFinder(estimator, settings.port_rule, budget, address, path_gains, misalignment, memory)

    def _address(self, transmission: Transmission, backend: Backend) -> Chunk:
        is_first = transmission.streams == transmission.round_streams
        return Chunk(
            transmission.streams.key("fading"),
            range(0),
            transmission.devices,
            self.settings.subcarriers,
            self.settings.subcarrier_spacing,
            backend,
            run_key=_run_key(transmission.run_streams),
            round_key=None if is_first else transmission.round_streams.key("fading"),
        )

    def _start(self, transmission: Transmission, slots: int) -> float:
        """Return the moment from which the channel is drawn. A held one is that of the round's start."""
        start = transmission.round_start
        if round_time := self.settings.round_time:
            start = transmission.index * round_time
        elif start is None:
            # Without a clock, each earlier round took as long as this transmission.
            start = transmission.index * self.airtime(slots, len(transmission.devices)).seconds
        return start + transmission.elapsed if self.settings.coherence == "symbol" else start


@functools.lru_cache(maxsize=64)
def _run_key(streams: Streams) -> np.ndarray:
    return streams.key("channel of the run")


def require_room(round_time: float, needed: float, buffer_time: float = 0.0) -> None:
    """`buffer_time` is the part of the `needed` seconds that the model's buffers take."""
    if needed > round_time * (1 + 1e-6):
        part = f", {buffer_time:.3g} s of it for the model's buffers" if buffer_time else ""
        raise SettingError(
            "link.round_time",
            f"= {round_time:g} s is shorter than the {needed:.6g} s that a round takes{part}. Raise it.",
        )
