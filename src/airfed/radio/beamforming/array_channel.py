"""The link's channel, once for each of the server's antennas and the surface's elements.

A *path* is a device's gain to one antenna or one element. Each path is a channel as a single antenna has it,
so ports, spectra, Doppler, pilots and imperfect CSI apply as they are.
"""

import functools
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Complex, Float, Int

from airfed.kernels.arrays import at_ports
from airfed.radio.beamforming.descent import on_grid
from airfed.radio.beamforming.paths import Paths
from airfed.radio.beamforming.settings import SPACING, Surface
from airfed.radio.csi import ChannelEstimator
from airfed.radio.gains import Chunk
from airfed.radio.waves import Waves


@dataclass(frozen=True)
class ArrayChannel:
    estimator: ChannelEstimator
    address: Chunk
    """Of the first antenna, which sees what a lone one would. On a flat channel it has one subcarrier."""
    places: Float[np.ndarray, " antenna"]
    """In wavelengths."""
    surface: Surface
    direct_gains: Float[np.ndarray, " device"]
    element_gains: Float[np.ndarray, " device"]
    """By way of one element."""

    @property
    def paths(self) -> int:
        return len(self.places) + self.surface.elements

    @property
    def mean_gains(self) -> Float[np.ndarray, " device"]:
        """At one antenna, under random phases."""
        return self.direct_gains + self.surface.elements * self.element_gains

    def known(self, looks: range) -> Complex[np.ndarray, "look device port subcarrier path"]:
        """Return the fading as it is known, at unit mean power."""
        timeline = self.estimator.timeline
        chunks = (
            replace(address, symbols=looks, clock=timeline.looks_at(path))
            for path, address in enumerate(self._addresses)
        )
        return np.stack([self.estimator.known(chunk).as_complex() for chunk in chunks], axis=-1)

    def true_gains(
        self,
        symbols: range,
        known: Complex[np.ndarray, "symbol device subcarrier path"],
        ports: Int[np.ndarray, "symbol device"],
    ) -> Complex[np.ndarray, "#symbol device subcarrier path"]:
        """Return the true fading at one port of each device."""
        clock = self.estimator.timeline.data
        chunks = (replace(address, symbols=symbols, clock=clock) for address in self._addresses)
        gains = [
            self.estimator.true_gains(chunk, known[..., path], ports) for path, chunk in enumerate(chunks)
        ]
        return np.stack(gains, axis=-1)

    def as_paths(
        self, fading: Complex[np.ndarray, "case device subcarrier path"], from_surface: np.ndarray
    ) -> Paths:
        """Return the fading with its path loss."""
        gains = (fading * self.amplitudes[:, None]).swapaxes(1, 2)
        return Paths(gains[..., : len(self.places)], gains[..., len(self.places) :], from_surface)

    @functools.cached_property
    def amplitudes(self) -> Complex[np.ndarray, "device path"]:
        """The path loss, and the turn of a line of sight from one antenna or element to the next."""
        direct = np.sqrt(self.direct_gains)[:, None] * self._turns("server", self.places)
        reflected = np.sqrt(self.element_gains)[:, None] * self._turns("surface", self._element_places)
        return np.hstack([direct, reflected])

    def first_paths(self) -> Paths:
        """Return the gains at the strongest ports as a transmission begins, with any random phases."""
        first = range(1)
        fading = self.known(first)
        paths = self.as_paths(at_ports(fading, self.strongest_ports(fading)), self.from_surface(first))
        return paths.through(self.random_phases(first)) if self.has_random_phases else paths

    def strongest_ports(self, fading: np.ndarray) -> Int[np.ndarray, "look device"]:
        if fading.shape[2] == 1:
            return np.zeros(fading.shape[:2], np.int64)
        powers = fading.real**2 + fading.imag**2
        return np.einsum("tmukp,mp->tmu", powers, np.abs(self.amplitudes) ** 2).argmax(2)

    def best_powers(
        self, fading: np.ndarray, from_surface: np.ndarray
    ) -> Float[np.ndarray, "look device port subcarrier"]:
        """Return a |z|² that no beam can pass, over the device's mean gain."""
        direct, to_surface = np.split(fading, [len(self.places)], axis=-1)
        squares = np.einsum("...n,...n", direct.real, direct.real) + np.einsum(
            "...n,...n", direct.imag, direct.imag
        )
        if not self.surface.elements:
            return squares
        reflected = np.einsum("tmukl,tl->tmuk", np.abs(to_surface), np.linalg.norm(from_surface, axis=1))
        direct_shares, element_shares = np.array([self.direct_gains, self.element_gains]) / self.mean_gains
        best = (
            np.sqrt(squares * direct_shares[:, None, None])
            + reflected * np.sqrt(element_shares)[:, None, None]
        )
        return best**2

    @property
    def has_random_phases(self) -> bool:
        return self.surface.phases == "random" and self.surface.elements > 0

    def from_surface(self, looks: range) -> Complex[np.ndarray, "look antenna element"]:
        """Return G, which is flat, has unit power, and is known exactly."""
        shape = len(looks), len(self.places), self.surface.elements
        if not self.surface.elements:
            return np.empty(shape, complex)
        chunk = self._surface_chunk(looks, "from surface")
        if self._waves:
            return np.broadcast_to(self._waves_from_surface(chunk, self._waves.paths), shape)
        return np.broadcast_to(replace(chunk, devices=np.arange(shape[1])).gaussians(1)[:, :, 0], shape)

    def random_phases(self, looks: range) -> Complex[np.ndarray, "look element"]:
        """They are drawn anew whenever G is."""
        drawn = self._surface_chunk(looks, "random phases").gaussians(1)[:, 0, 0]
        bits = self.surface.bits
        phases = on_grid(drawn, bits) if bits else np.exp(1j * np.angle(drawn.astype(complex)))
        return np.broadcast_to(phases, (len(looks), self.surface.elements))

    def _surface_chunk(self, looks: range, purpose: str) -> Chunk:
        """Neither the server nor the surface moves, so in a channel with time their gains stay."""
        elements = self.surface.elements
        chunk = replace(self.address.at(purpose), symbols=looks, devices=np.arange(1), subcarriers=elements)
        if self._surface_stays:
            return chunk.for_run()
        return chunk.for_round() if self.estimator.held else chunk

    @functools.cached_property
    def _surface_stays(self) -> bool:
        return self.estimator.frozen or self.estimator.channel.follows_time(self.address.subcarriers)

    def _waves_from_surface(self, chunk: Chunk, waves: int) -> Complex[np.ndarray, "antenna element"]:
        phases, arrivals, departures = np.random.default_rng(chunk.key).random((3, waves))
        at_server = np.exp(2j * np.pi * (phases + np.outer(self.places, np.cos(np.pi * arrivals))))
        at_surface = np.exp(2j * np.pi * np.outer(np.cos(np.pi * departures), self._element_places))
        return at_server @ at_surface / np.sqrt(waves)

    @functools.cached_property
    def _addresses(self) -> list[Chunk]:
        surface = self.address.at("to surface")
        antennas = [self._at(self.address, place) for place in self.places]
        return antennas + [self._at(surface, place) for place in self._element_places]

    def _at(self, first: Chunk, place: float) -> Chunk:
        """All places share their waves. On any other channel they fade independently."""
        if not place:
            return first
        own = first.at(f"place {place:g}")
        return replace(own, run_key=first.run_key, place=float(place)) if self._waves else own

    def _turns(self, end: str, places: np.ndarray) -> Complex[np.ndarray, "device place"]:
        """Scattering looks the same at any phase, so turning a whole gain turns only its line of sight."""
        if self._waves or not (self.estimator.has_sight and len(places)):
            return np.ones((len(self.address.devices), len(places)))
        bearings = np.pi * self.address.at(f"bearing at the {end}").for_run().uniforms()[0]
        return np.exp(2j * np.pi * np.outer(np.cos(bearings), places))

    @property
    def _element_places(self) -> Float[np.ndarray, " element"]:
        return SPACING * np.arange(self.surface.elements)

    @property
    def _waves(self) -> Waves | None:
        channel = self.estimator.model
        return channel if isinstance(channel, Waves) else None
