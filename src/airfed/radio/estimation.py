"""The linear minimum mean square error (LMMSE) estimate of the scattering, from noisy pilots.

A device hears y = h + n on each port and subcarrier. With R the covariance of h and s the SNR, it takes
ĥ = R (R + I/s)⁻¹ y. For Gaussian gains E[h | y] = ĥ, so a value that is divided by ĥ arrives without bias, on
whichever port is chosen. R is the product of the ports' covariance and the subcarriers'.
"""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float

from airfed.kernels.arrays import namespace
from airfed.kernels.backend import Backend
from airfed.plugins.plugin import unwrap
from airfed.radio.channels import Channel, is_flat
from airfed.radio.fading import Fading, spread
from airfed.radio.gains import Chunk, Gains
from airfed.radio.sionna import SionnaTdl
from airfed.radio.spectra import Flat, responses

_WEAKEST_MODE = 1e-12
"""Over the strongest. Weaker ones are rounding."""


class _Modes(NamedTuple):
    """The eigenvalues and eigenvectors of a covariance."""

    powers: Float[np.ndarray, " mode"]
    vectors: Complex[np.ndarray, "mode entry"] | None
    """None where the entries are uncorrelated, so that each is a mode."""

    @classmethod
    def uncorrelated(cls, count: int) -> "_Modes":
        return cls(np.ones(count), None)

    @classmethod
    def of(cls, factor: Complex[np.ndarray, "source entry"]) -> "_Modes":
        """Return the modes of independent Gaussians times `factor`."""
        _, amplitudes, vectors = np.linalg.svd(factor.astype(complex), full_matrices=False)
        strong = amplitudes**2 > _WEAKEST_MODE * amplitudes[0] ** 2
        return cls(amplitudes[strong] ** 2, vectors[strong])

    def analyse(self, values: np.ndarray, backend: Backend) -> np.ndarray:
        """Turn the last axis from entries into modes."""
        return values if self.vectors is None else _times(values, self.vectors.conj().T, backend)

    def synthesise(self, values: np.ndarray, backend: Backend) -> np.ndarray:
        """Turn the last axis from modes into entries."""
        return values if self.vectors is None else _times(values, self.vectors, backend)


@dataclass(frozen=True)
class PilotEstimator:
    ports: _Modes
    band: _Modes
    snr: float
    """Of the scattering, on one subcarrier of one port."""

    def estimate(
        self, scattering: Complex[np.ndarray, "look device port subcarrier"], noise: Chunk
    ) -> Complex[np.ndarray, "look device port subcarrier"]:
        """Return ĥ for scattering of unit power."""
        backend = noise.backend
        heard = scattering + noise.gaussians(scattering.shape[2]) / math.sqrt(self.snr)
        by_tap = self.band.analyse(heard, backend).swapaxes(2, 3)
        modes = self.ports.analyse(by_tap, backend) * backend.place(self._weights.astype(np.float32))
        return self.band.synthesise(self.ports.synthesise(modes, backend).swapaxes(2, 3), backend)

    @property
    def known_share(self) -> float:
        """The mean power of ĥ."""
        return float((self._powers * self._weights).sum() / self._powers.sum())

    @property
    def _powers(self) -> Float[np.ndarray, "band_mode port_mode"]:
        return np.outer(self.band.powers, self.ports.powers)

    @property
    def _weights(self) -> Float[np.ndarray, "band_mode port_mode"]:
        return self._powers / (self._powers + 1 / self.snr)


def pilot_estimator(
    channel: Channel, snr: float, subcarriers: int, spacing: float, dwell: float
) -> PilotEstimator:
    """Return the estimator for ports that are heard `dwell` seconds apart.

    Of a file and of the user's own channel, the devices know no correlation, except that a file is flat.
    """
    inner = unwrap(channel)
    if isinstance(inner, Fading | SionnaTdl):
        return PilotEstimator(*_modes_of(inner, subcarriers, spacing, dwell), snr)
    band = _Modes.uncorrelated(subcarriers)
    if is_flat(channel, subcarriers):
        band = _Modes.of(responses(Flat().profile(), subcarriers, spacing))
    return PilotEstimator(_Modes.uncorrelated(channel.ports), band, snr)


@functools.lru_cache(maxsize=8)
def _modes_of(
    channel: Fading | SionnaTdl, subcarriers: int, spacing: float, dwell: float
) -> tuple[_Modes, _Modes]:
    ports = _Modes.of(channel.mixing_as_heard(dwell).T)
    profile = channel.delay_profile()
    if profile is None:
        return ports, _Modes.uncorrelated(subcarriers)
    return ports, _Modes.of(responses(profile, subcarriers, spacing))


def _times(values: np.ndarray, matrix: np.ndarray, backend: Backend) -> np.ndarray:
    """Unlike a matrix product, the backend's kernel rounds alike for any size of chunk."""
    return spread(as_gains(values), Gains.of(matrix), backend).as_complex()


def as_gains(values: np.ndarray) -> Gains:
    """Return a contiguous copy of complex values, in NumPy and PyTorch alike."""
    if namespace(values) is np:
        return Gains.of(values)
    return Gains(values.real.contiguous(), values.imag.contiguous())  # type: ignore[attr-defined]
