"""Sums of plane waves."""

import numpy as np
from numpy import float32 as f32

from airfed.kernels.cpu.vectors import inline, leaf, summing_leaf


@leaf
def _phasors(
    offsets: np.ndarray, rates: np.ndarray, amount: float, real: np.ndarray, imag: np.ndarray
) -> None:
    """Write exp(2πj (offsets + rates × amount)). Whole turns go in float64, since a run has millions."""
    for wave in range(rates.size):
        turns = offsets[wave] + rates[wave] * amount
        half = f32(np.pi * (turns - np.rint(turns)))
        sine = half * _alternating_series(half * half, 2)
        cosine = _alternating_series(half * half, 1)
        real[wave] = cosine * cosine - sine * sine
        imag[wave] = f32(2) * sine * cosine


@inline
def _alternating_series(square: np.float32, first: int) -> np.float32:
    """Return cos x for `first` = 1, and sin x / x for 2. Unlike the library's, this vectorises."""
    total = f32(1)
    for term in (10, 8, 6, 4, 2, 0):
        total = f32(1) - total * square * f32(1 / ((term + first) * (term + first + 1)))
    return total


@summing_leaf
def _sum_products(x: np.ndarray, y: np.ndarray, a: np.ndarray, b: np.ndarray) -> tuple[f32, f32]:
    real, imag = f32(0), f32(0)
    for wave in range(x.size):
        real += x[wave] * a[wave] - y[wave] * b[wave]
        imag += x[wave] * b[wave] + y[wave] * a[wave]
    return real, imag


@leaf
def sum_waves(
    phases: np.ndarray,
    slopes: np.ndarray,
    shifts: np.ndarray,
    places: np.ndarray,
    times: np.ndarray,
    ports: np.ndarray,
    real: np.ndarray,
    imag: np.ndarray,
) -> None:
    """Fill planes [symbol, device, visit, tap]. Each wave is a factor of place times one of time."""
    symbols, devices, visits, taps = real.shape
    waves = phases.shape[2]
    scale = f32(1 / np.sqrt(waves))
    zeros = np.zeros(waves)
    x, y = np.empty(waves, f32), np.empty(waves, f32)
    a, b = np.empty((places.size, waves), f32), np.empty((places.size, waves), f32)
    for m in range(devices):
        for tap in range(taps):
            for port in range(places.size):
                _phasors(phases[m, tap], slopes[m, tap], places[port], a[port], b[port])
            own_shifts = shifts[m, tap]
            for n in range(symbols):
                for visit in range(visits):
                    if visit == 0 or times[n, visit] != times[n, visit - 1]:
                        _phasors(zeros, own_shifts, times[n, visit], x, y)
                    port = ports[n, m, visit]
                    total_real, total_imag = _sum_products(x, y, a[port], b[port])
                    real[n, m, visit, tap] = scale * total_real
                    imag[n, m, visit, tap] = scale * total_imag
