"""The built-in fading models: correlated scattering on the ports, a spectrum and a line of sight."""

import functools
import math
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from jaxtyping import Complex, Float
from pydantic import Field, model_validator

from airfed.core import units
from airfed.core.component import Component, Count, NonNegative
from airfed.core.errors import SettingError
from airfed.kernels.backend import Backend
from airfed.radio import correlation
from airfed.radio.gains import Chunk, Gains
from airfed.radio.spectra import SPECTRA, Independent, Profile, Spectrum, responses

MAX_PORTS = 2_000

PortCount = Annotated[Count, Field(le=MAX_PORTS)]
Aperture = Annotated[NonNegative, Field(le=1_000)]


class ChannelModel(Component):
    """What a channel declares, beside its `ports` and its `draw`."""

    reads_time: ClassVar[bool] = False
    needs_numpy: ClassVar[bool] = True
    """If not, it draws on any backend."""

    def follows_time(self, subcarriers: int) -> bool:
        """Tell whether the gains depend on the time alone, or else are drawn anew for each symbol."""
        return self.reads_time


class Fading(ChannelModel):
    """What the models share. Each gives its own `mixing`, and may draw it in a quicker way."""

    needs_numpy = False

    kind: str
    ports: PortCount = 1
    """Number U of ports. One port is a fixed antenna."""
    aperture: Aperture = 0.5
    """Length W of the antenna, in wavelengths."""
    spectrum: Annotated[Spectrum, SPECTRA] = Independent()
    """How the fading varies over the subcarriers."""
    rician_factor: Annotated[NonNegative, Field(le=1e6)] = 0.0
    """K, the power of the line of sight over that of the scattering. A ratio, not dB."""
    ray_angle: units.Angle = units.typed("60 deg")
    """Between the line of sight and the antenna's axis, which sets the ray's phase on each port. The default
    is our assumption."""

    def mixing(self) -> Float[np.ndarray, "port mode"]:
        """Return A, such that the scattering on the ports is A times independent Gaussians."""
        raise NotImplementedError

    def mixing_as_heard(self, dwell: float) -> Float[np.ndarray, "port mode"]:
        """Return A for ports that are heard one after another, so many seconds apart."""
        return self.mixing()

    def delay_profile(self) -> Profile | None:
        return self.spectrum.profile()

    def _scatter(self, chunk: Chunk) -> Gains:
        return Gains(*chunk.backend.draw_mixed(chunk, self.mixing()))

    def _places(self) -> Complex[np.ndarray, " port"]:
        return correlation.port_places(self.ports, self.aperture)

    def count_taps(self, subcarriers: int) -> int:
        """Return how many values fade independently across the band."""
        profile = self.spectrum.profile()
        return subcarriers if profile is None else len(profile[0])

    def scattering(self, chunk: Chunk) -> Gains:
        """Return a fresh draw without the line of sight, at unit power."""
        taps = self._scatter(replace(chunk, subcarriers=self.count_taps(chunk.subcarriers)))
        return self._across_band(taps, chunk)

    def draw(self, chunk: Chunk) -> Gains:
        gains = self.scattering(chunk)
        if self.rician_factor:
            self._add_sight(gains, chunk.backend.place(self.line_of_sight()))
        return gains

    def _across_band(self, taps: Gains, chunk: Chunk) -> Gains:
        if isinstance(self.spectrum, Independent):
            return taps
        return spread(taps, _responses(self.spectrum, chunk.subcarriers, chunk.spacing), chunk.backend)

    def _add_sight(self, gains: Gains, sight: Complex[np.ndarray, "... port"]) -> None:
        for plane, part in ((gains.real, sight.real), (gains.imag, sight.imag)):
            plane *= self._scattered
            plane += part[..., None]

    def line_of_sight(self) -> Complex[np.ndarray, " port"]:
        """Return the mean of each port's gain."""
        return _line_of_sight(self)

    def unknown(self, chunk: Chunk) -> Gains:
        """Return fresh scattering on one port, of which imperfect CSI misses a part."""
        gains = IndependentPorts(spectrum=self.spectrum).draw(chunk)
        return Gains(self._scattered * gains.real, self._scattered * gains.imag)

    @property
    def _scattered(self) -> float:
        return 1 / math.sqrt(self.rician_factor + 1)


class ReferencePort(Fading):
    """FAir-FL's channel: each port is correlated with the first alone."""

    kind: Literal["reference-port"] = "reference-port"

    def mixing(self) -> Float[np.ndarray, "port mode"]:
        """h_u = √(1 - μ_u²) z_u + μ_u z_1; FAir-FL, eqs. (1) and (5)."""
        tie = correlation.correlation_with_first(self.ports, self.aperture)
        return np.diag(np.sqrt(1 - tie * tie)) + np.outer(tie, np.eye(1, self.ports))

    def _scatter(self, chunk: Chunk) -> Gains:
        tie = correlation.correlation_with_first(self.ports, self.aperture)
        return Gains(*chunk.backend.draw_tied_to_first(chunk, tie))


class Jakes(Fading):
    """Isotropic scattering: every pair of ports is correlated by its distance, on a line or a plane."""

    kind: Literal["jakes"] = "jakes"
    rows: Count = 1
    """The ports lie in this many rows of equal length."""
    height: Aperture | None = None
    """Between the first row and the last, in wavelengths. Without it, the height is the aperture."""

    @model_validator(mode="after")
    def _check_rows(self) -> Self:
        if self.ports % self.rows:
            raise SettingError(
                "rows",
                f"= {self.rows} must divide the {self.ports} ports, so that all rows are equally long.",
            )
        if self.height is not None and self.rows == 1:
            raise SettingError("height", "has no effect on one row. Set rows.")
        return self

    def mixing(self) -> Float[np.ndarray, "port mode"]:
        return correlation.jakes_factor(*self._layout)

    def _places(self) -> Complex[np.ndarray, " port"]:
        return correlation.port_places(*self._layout)

    @property
    def _layout(self) -> tuple[int, float, int, float]:
        return self.ports, self.aperture, self.rows, self.aperture if self.height is None else self.height


class Blocks(Fading):
    """Independent blocks of equally correlated ports, sized after Jakes's eigenvalues (arXiv 2401.04513)."""

    kind: Literal["block"] = "block"
    correlation: Annotated[NonNegative, Field(le=1)] = 0.97
    """The correlation μ² between two ports of one block. The default is that of the model's authors."""

    def mixing(self) -> Float[np.ndarray, "port mode"]:
        members = self._blocks[:, None] == np.unique(self._blocks)
        return np.c_[
            math.sqrt(1 - self.correlation) * np.eye(self.ports), math.sqrt(self.correlation) * members
        ]

    def _scatter(self, chunk: Chunk) -> Gains:
        return Gains(*chunk.backend.draw_blocks(chunk, self._blocks, self.correlation))

    @property
    def _blocks(self) -> np.ndarray:
        return correlation.blocks_like_jakes(self.ports, self.aperture, self.correlation)


class IndependentPorts(Fading):
    """Ports that fade independently: the upper limit of what they can give."""

    kind: Literal["independent"] = "independent"

    def mixing(self) -> Float[np.ndarray, "port mode"]:
        return np.eye(self.ports)

    def _scatter(self, chunk: Chunk) -> Gains:
        return chunk.planes(self.ports)


def spread(taps: Gains, response: Gains, backend: Backend) -> Gains:
    """Turn gains [..., tap] into gains [..., subcarrier], by a response [tap, subcarrier]."""
    return Gains(*backend.spread_taps((taps.real, taps.imag), (response.real, response.imag)))


@functools.lru_cache(maxsize=8)
def _responses(spectrum: Any, subcarriers: int, spacing: float) -> Gains:
    return Gains.of(responses(spectrum.profile(), subcarriers, spacing))


@functools.lru_cache(maxsize=8)
def _line_of_sight(channel: Fading) -> Complex[np.ndarray, " port"]:
    share = channel.rician_factor / (channel.rician_factor + 1)
    return (math.sqrt(share) * correlation.ray(channel._places(), channel.ray_angle)).astype("c8")
