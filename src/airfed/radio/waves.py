"""Fading in time, as a sum of plane waves that last the whole run."""

import functools
from typing import Annotated, Literal, NamedTuple

import numpy as np
from jaxtyping import Complex, Float, Int
from pydantic import Field

from airfed.core import units
from airfed.core.component import Count
from airfed.core.errors import SettingError
from airfed.kernels.backend import PlaneWaves
from airfed.radio import correlation
from airfed.radio.fading import Fading
from airfed.radio.gains import Chunk, Gains

MAX_WAVES = 2**24


class _Scene(NamedTuple):
    waves: PlaneWaves
    headings: Float[np.ndarray, " device"]
    sight_phases: Float[np.ndarray, " device"]
    """In turns."""


class Waves(Fading):
    """Plane waves from all sides on a device that moves: Jakes's correlation in space and in time.

    h(x, t) = Σ_i exp(j(θ_i + 2π x cos φ_i + 2π f_D t cos(φ_i - ψ))) / √L, for each device and tap.
    """

    reads_time = True

    kind: Literal["waves"] = "waves"
    doppler: units.FrequencyOrZero = units.typed("16 Hz")
    """The largest Doppler shift f_D, which is the device's speed over the wavelength. The default is our
    assumption: a walk of 5 km/h, at 3.5 GHz. At zero, a device sees the same gains for the whole run.
    """
    paths: Annotated[Count, Field(le=4_096)] = 64
    """The number L of plane waves that reach each device, for each tap. More come closer to Rayleigh fading;
    the default is our assumption.
    """
    heading: units.Angle | None = None
    """The angle ψ between a device's motion and its antenna's axis. Without it, each device draws its own."""

    def check(self, devices: int, subcarriers: int) -> None:
        count = devices * self.count_taps(subcarriers) * self.paths
        if count > MAX_WAVES:
            raise SettingError(
                "link.channel.paths",
                f"= {self.paths} makes {count:,} waves on all devices and taps, past the limit of "
                f'{MAX_WAVES:,}. Lower it, or choose a spectrum with fewer taps, such as "flat".',
            )

    def mixing(self) -> Float[np.ndarray, "port mode"]:
        return correlation.jakes_factor(self.ports, self.aperture)

    def mixing_as_heard(self, dwell: float) -> Float[np.ndarray, "port mode"]:
        from scipy.special import j0

        places = self._places().real
        apart = places[:, None] - places
        travelled = self.doppler * dwell * np.subtract.outer(range(self.ports), range(self.ports))
        if self.heading is None:
            return correlation.factor_of(j0(2 * np.pi * apart) * j0(2 * np.pi * travelled))
        return correlation.factor_of(j0(2 * np.pi * np.abs(apart + travelled * np.exp(1j * self.heading))))

    def draw(self, chunk: Chunk) -> Gains:
        return self.visit(chunk, np.arange(self.ports), chunk.times[:, None])

    def visit(
        self,
        chunk: Chunk,
        ports: Int[np.ndarray, "#symbol #device visit"],
        times: Float[np.ndarray, "#symbol #visit"],
    ) -> Gains:
        """Return the gains [symbol, device, visit, subcarrier] of some ports, each at a time of its own."""
        shape = len(chunk.symbols), len(chunk.devices), ports.shape[-1]
        ports = np.array(np.broadcast_to(ports, shape), np.int64, order="C")
        times = np.array(np.broadcast_to(times, shape[::2]), float, order="C")
        places = np.ascontiguousarray(self._places().real)
        taps = Gains(*chunk.backend.sum_waves(self._scene(chunk).waves, places, times, ports))
        gains = self._across_band(taps, chunk)
        if self.rician_factor:
            self._add_sight(gains, chunk.backend.place(self.sight(chunk, ports, times)))
        return gains

    def sight(
        self,
        chunk: Chunk,
        ports: Int[np.ndarray, "#symbol #device visit"],
        times: Float[np.ndarray, "#symbol #visit"],
    ) -> Complex[np.ndarray, "symbol device visit"]:
        """Return the line of sight, which has a Doppler shift like any other wave."""
        scene = self._scene(chunk)
        shifts = self.doppler * np.cos(self.ray_angle - scene.headings)
        turned = np.exp(2j * np.pi * shifts[:, None] * times[:, None])
        if chunk.place:
            turned = turned * np.exp(2j * np.pi * scene.sight_phases[:, None])
        return (self.line_of_sight()[ports] * turned).astype(np.complex64)

    def _scene(self, chunk: Chunk) -> _Scene:
        key = tuple(chunk.for_run().key.tolist())
        address = self, key, tuple(chunk.devices.tolist()), self.count_taps(chunk.subcarriers)
        scene = _draw_scene(*address)
        if not chunk.place:
            return scene
        sight_slopes, slopes = _draw_arrivals(*address)
        waves = scene.waves._replace(phases=scene.waves.phases + chunk.place * slopes)
        return _Scene(waves, scene.headings, chunk.place * sight_slopes)


@functools.lru_cache(maxsize=2)
def _draw_scene(channel: Waves, key: tuple[int, ...], devices: tuple[int, ...], taps: int) -> _Scene:
    """The waves do not depend on the ports, so antennas of all sizes see the same scatterers."""
    headings = np.empty(len(devices))
    phases, angles = np.empty((2, len(devices), taps, channel.paths))
    for row, device in enumerate(devices):
        generator = np.random.default_rng(np.random.SeedSequence(key, spawn_key=[device]))
        headings[row] = 2 * np.pi * generator.random()
        phases[row] = generator.random((taps, channel.paths))
        angles[row] = 2 * np.pi * generator.random((taps, channel.paths))
    if channel.heading is not None:
        headings[:] = channel.heading
    shifts = channel.doppler * np.cos(angles - headings[:, None, None])
    return _Scene(PlaneWaves(phases, np.cos(angles), shifts), headings, np.zeros(len(devices)))


@functools.lru_cache(maxsize=2)
def _draw_arrivals(
    channel: Waves, key: tuple[int, ...], devices: tuple[int, ...], taps: int
) -> tuple[Float[np.ndarray, " device"], Float[np.ndarray, "device tap wave"]]:
    """Return the cosines of the angles at the far end: of the line of sight, and of each wave."""
    shares = np.empty((len(devices), 1 + taps * channel.paths))
    for row, device in enumerate(devices):
        np.random.default_rng(np.random.SeedSequence(key, spawn_key=[device, 1])).random(out=shares[row])
    cosines = np.cos(np.pi * shares)
    return cosines[:, 0], cosines[:, 1:].reshape(len(devices), taps, channel.paths)
