"""The devices' channel state information (CSI), and the true channel that their signals then see.

A *look* is one occasion on which a device learns its ports and picks one: a sounding or, where CSI
is free, each symbol or round. The symbols of a look's chunk count the looks.

The estimate ĥ is the mean of h given what the device knows, so a value that is divided by ĥ arrives without
bias. It has less power than h.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Complex, Int

from airfed.kernels.arrays import at_ports, on_host
from airfed.plugins.plugin import unwrap
from airfed.radio.channels import Channel, LineOfSight, OwnScattering
from airfed.radio.estimation import PilotEstimator, as_gains, pilot_estimator
from airfed.radio.fading import Fading
from airfed.radio.gains import Chunk, Gains
from airfed.radio.sionna import SionnaTdl
from airfed.radio.timeline import Timeline
from airfed.radio.waves import Waves

_LEAST_CORRELATION = 1e-6
"""It stands for no CSI. An estimate of exactly zero would hide h, which is kept as h/ĥ."""


@dataclass(frozen=True)
class ChannelEstimator:
    channel: Channel
    timeline: Timeline
    subcarriers: int
    """Those of the whole band, on each of which a pilot is heard."""
    csi_correlation: float = 1.0
    """r, the correlation between the known and the true scattering, where there is no sounding."""
    held: bool = False
    """Whether one draw lasts the whole round."""
    frozen: bool = False
    """Whether that draw also lasts the whole run."""

    @property
    def model(self) -> Any:
        """The channel's own object, whose class tells the statistics that the devices know."""
        return unwrap(self.channel)

    @property
    def is_exact(self) -> bool:
        return self.csi_correlation == 1 and not self.timeline.sounding

    @property
    def has_sight(self) -> bool:
        channel = self.model
        return channel.rician_factor > 0 if isinstance(channel, Fading) else isinstance(channel, LineOfSight)

    @property
    def known_power(self) -> float:
        """The mean of |ĥ|², for gains of unit power."""
        estimator = self._pilot_estimator(self.subcarriers)
        known_share = estimator.known_share if estimator else self._correlation**2
        return 1 - self._scattered_share + known_share * self._scattered_share

    def symbols_in_a_look(self, symbols: int) -> int:
        if self.timeline.sounding:
            return min(self.timeline.sounding.every, symbols)
        return symbols if self.held else 1

    def known(self, looks: Chunk) -> Gains:
        """Return ĥ on every port."""
        if self._draws_the_truth:
            heard = self._heard(looks)
            return self._estimated(heard, looks) if self._is_noisy else heard
        gains = self.channel.draw(self._lasting(looks) if self.held else looks)
        if self.csi_correlation == 1:
            return gains
        sight = self._sight(looks, np.arange(self.channel.ports))
        return as_gains(sight + self._correlation * (gains.as_complex() - sight))

    def true_gains(
        self,
        chunk: Chunk,
        known: Complex[np.ndarray, "symbol device subcarrier"],
        ports: Int[np.ndarray, "symbol device"],
    ) -> Complex[np.ndarray, "#symbol device subcarrier"]:
        """Return h at one port of each device, whose estimate ĥ is `known`."""
        if self.held:
            chunk = self._first_moment(chunk)
            if not self._draws_the_truth:
                known, ports = known[:1], ports[:1]
        if self._draws_the_truth:
            return self._at_ports(chunk, ports).as_complex()[..., : known.shape[2]]
        return known if self.csi_correlation == 1 else known + self._unknown(chunk)[..., : known.shape[2]]

    @property
    def _draws_the_truth(self) -> bool:
        """Whether the channel gives the true h, from which ĥ is then estimated.

        Otherwise it gives ĥ, and h is that plus an error. Within one symbol both ways have the same law.
        But only the first keeps h correlated in time.
        """
        outlasts_a_round = self.frozen or isinstance(self.model, Waves)
        return bool(self.timeline.sounding) or (outlasts_a_round and self.csi_correlation < 1)

    @property
    def _scattered_share(self) -> float:
        channel = self.model
        return 1 / (channel.rician_factor + 1) if isinstance(channel, Fading) else 1.0

    @property
    def _is_noisy(self) -> bool:
        sounding = self.timeline.sounding
        return self.csi_correlation < 1 or bool(sounding and sounding.pilot_snr)

    @property
    def _correlation(self) -> float:
        return max(self.csi_correlation, _LEAST_CORRELATION)

    def _pilot_estimator(self, drawn_subcarriers: int) -> PilotEstimator | None:
        """Where one subcarrier is drawn for a flat band, it has the pilots' energy of all."""
        timeline = self.timeline
        if not (timeline.sounding and timeline.sounding.pilot_snr):
            return None
        snr = timeline.sounding.pilot_snr * self._scattered_share * self.subcarriers / drawn_subcarriers
        dwell = 0.0 if self.held else timeline.dwell
        return pilot_estimator(self.channel, snr, drawn_subcarriers, timeline.spacing, dwell)

    def _first_moment(self, chunk: Chunk) -> Chunk:
        return self._lasting(replace(chunk, clock=self.timeline.looks))

    def _lasting(self, chunk: Chunk) -> Chunk:
        return chunk.for_run() if self.frozen else chunk.for_round()

    def _heard(self, looks: Chunk) -> Gains:
        """Return each port as it was at its own pilot."""
        if self.held:
            gains = self.channel.draw(self._first_moment(looks))
            copies = looks.backend.place(np.zeros(len(looks.symbols), int))
            return Gains(gains.real[copies], gains.imag[copies])
        delays = self.timeline.dwell * np.arange(self.channel.ports)
        if isinstance(self.channel, Waves):
            return self.channel.visit(looks, np.arange(len(delays)), looks.times[:, None] + delays)
        heard = Gains.empty(looks, len(delays))
        clock = looks.clock or self.timeline.looks
        for port, delay in enumerate(delays):
            later = replace(looks, clock=replace(clock, start=clock.start + delay))
            gains = self.channel.draw(later)
            heard.real[:, :, port] = gains.real[:, :, port]
            heard.imag[:, :, port] = gains.imag[:, :, port]
        return heard

    def _estimated(self, heard: Gains, looks: Chunk) -> Gains:
        """Return ĥ for the true gains. The line of sight is known exactly."""
        ports = np.arange(self.channel.ports)
        if self.held:
            sight = self._sight(self._first_moment(looks), ports)
        else:
            sight = self._sight(looks, ports, self.timeline.dwell * ports)
        amplitude = math.sqrt(self._scattered_share)
        scattering = (heard.as_complex() - sight) / amplitude
        noise = looks.at("pilot noise")
        if estimator := self._pilot_estimator(looks.subcarriers):
            estimate = estimator.estimate(scattering, noise)
        else:
            r = self._correlation
            estimate = r * (r * scattering + math.sqrt(1 - r**2) * self._fresh_scattering(noise))
        return as_gains(sight + amplitude * estimate)

    def _fresh_scattering(self, chunk: Chunk) -> Complex[np.ndarray, "symbol device port subcarrier"]:
        """The error is correlated as the ports are. A less correlated one would overstate their gain."""
        channel = self.model
        if isinstance(channel, Fading | SionnaTdl):
            return channel.scattering(chunk).as_complex()
        return chunk.gaussians(channel.ports)

    def _at_ports(self, chunk: Chunk, ports: Int[np.ndarray, "symbol device"]) -> Gains:
        if self.held:
            gains = self.channel.draw(chunk)
            rows = chunk.backend.place(np.arange(len(chunk.devices)))
            return Gains(gains.real[0, rows, ports], gains.imag[0, rows, ports])
        if isinstance(self.channel, Waves):
            gains = self.channel.visit(chunk, on_host(ports)[..., None], chunk.times[:, None])
            return Gains(gains.real[:, :, 0], gains.imag[:, :, 0])
        return chosen(self.channel.draw(chunk), ports)

    def _unknown(self, chunk: Chunk) -> Complex[np.ndarray, "symbol device subcarrier"]:
        """Return h - ĥ = √(1 - r²) n."""
        channel = self.model
        fresh = chunk.at("unknown")
        unknown = channel.unknown(fresh) if isinstance(channel, OwnScattering) else fresh.planes(1)
        return math.sqrt(1 - self.csi_correlation**2) * unknown.as_complex()[:, :, 0]

    def _sight(
        self, chunk: Chunk, ports: Int[np.ndarray, "#symbol #device visit"], delays: np.ndarray | float = 0
    ) -> Complex[np.ndarray, "#symbol #device #visit 1"]:
        channel = self.model
        if not self.has_sight:
            return chunk.backend.place(np.zeros((1, 1, 1, 1), np.complex64))
        if isinstance(channel, Waves):
            sight = channel.sight(chunk, on_host(ports), chunk.times[:, None] + delays)
            return chunk.backend.place(sight[..., None])
        return chunk.backend.place(channel.line_of_sight())[chunk.backend.place(ports)][..., None]


def chosen(gains: Gains, ports: Int[np.ndarray, "symbol device"]) -> Gains:
    """Return the gains [symbol, device, subcarrier] of one port each."""
    return Gains(at_ports(gains.real, ports), at_ports(gains.imag, ports))
