"""The user's arrays, checked and brought to a scale at which no square overflows."""

import math
import numbers
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from airfed.core.errors import InputError
from airfed.radio.beamforming.paths import Paths

MAX_ANTENNAS = 256
MAX_ELEMENTS = 1_024
MAX_DEVICES = 1_000
MAX_BITS = 8
_WEAKEST = 1e-100
"""A gain or a weight below this share of the largest counts as zero."""


@dataclass(frozen=True)
class Instance:
    paths: Paths
    weights: Float[np.ndarray, " device"]
    unit: float
    """The user's J over that of these paths and weights."""

    @classmethod
    def of(cls, direct: Any, weights: Any, to_surface: Any, from_surface: Any, *, shares: bool) -> Self:
        """With `shares`, the weights are divided by their sum. Else their scale goes into the unit."""
        direct = _array("direct", direct, device=MAX_DEVICES, antenna=MAX_ANTENNAS)
        devices, antennas = direct.shape
        weights = _weights(weights, devices)
        if (to_surface is None) != (from_surface is None):
            raise InputError("to_surface and from_surface must be given together.")
        if to_surface is None:
            to_surface, from_surface = np.empty((devices, 0), complex), np.empty((antennas, 0), complex)
        else:
            to_surface = _array("to_surface", to_surface, device=MAX_DEVICES, element=MAX_ELEMENTS)
            from_surface = _array("from_surface", from_surface, antenna=MAX_ANTENNAS, element=MAX_ELEMENTS)
            _require_shape("to_surface", to_surface, "[device, element]", (devices, to_surface.shape[1]))
            _require_shape(
                "from_surface", from_surface, "[antenna, element]", (antennas, to_surface.shape[1])
            )

        surface_scale = _largest(from_surface)
        to_surface = to_surface * surface_scale * from_surface.any(0)
        scale = _largest(np.hstack([direct, to_surface]))
        direct, to_surface = (_flushed_to_zero(gains / scale) for gains in (direct, to_surface))
        paths = Paths(direct[None, None], to_surface[None, None], from_surface[None] / surface_scale)
        total = float(weights.sum())
        amplitude = (1 if shares else total) / scale
        if not _WEAKEST**1.5 < amplitude < _WEAKEST**-1.5:
            raise InputError(f"The gains, up to {scale:.3g}, give a J that no float can hold. Rescale them.")
        return cls(paths, _flushed_to_zero(weights / total), amplitude**2)

    @property
    def dead(self) -> list[int]:
        """The devices that have a weight, but no gain on any path."""
        return np.flatnonzero(np.isinf(self.paths.least_costs(self.weights))).tolist()


def check_bits(bits: object) -> None:
    is_whole = isinstance(bits, numbers.Integral) and not isinstance(bits, bool)
    if bits is not None and not (is_whole and bits in range(1, MAX_BITS + 1)):
        raise InputError(f"bits = {bits!r} must be a whole number from 1 to {MAX_BITS}, or None.")


def check_level(name: str, level: Any) -> None:
    if not (isinstance(level, numbers.Real) and 0 <= float(level) < math.inf):
        raise InputError(f"{name} = {level!r} must be a finite number from zero on. It is a ratio, not dB.")


def _array(name: str, given: Any, **limits: int) -> np.ndarray:
    axes = f"[{', '.join(limits)}]"
    try:
        array = np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be an array {axes} of numbers: {error}") from error
    if array.dtype.kind not in "biufc" or array.ndim != len(limits):
        raise InputError(
            f"{name} must be an array {axes} of numbers. It holds {array.dtype} in the shape {array.shape}."
        )
    for (axis, limit), count in zip(limits.items(), array.shape, strict=True):
        if count > limit:
            raise InputError(
                f"{name} has {count:,} {axis}s, past the limit of {limit:,}. Its axes are {axes}."
            )
        if not count and axis != "element":
            raise InputError(f"{name} has no {axis}.")
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds a value that is not finite.")
    return array.astype(complex)


def _weights(given: Any, devices: int) -> np.ndarray:
    weights = _array("weights", given, device=MAX_DEVICES)
    if len(weights) != devices:
        raise InputError(
            f"There are {len(weights)} weights for the {devices} devices of direct [device, antenna]."
        )
    if weights.imag.any() or weights.real.min() < 0 or not weights.any():
        raise InputError("weights must be real and not negative, and at least one must be above zero.")
    return weights.real


def _require_shape(name: str, array: np.ndarray, axes: str, shape: tuple[int, int]) -> None:
    if array.shape != shape:
        raise InputError(f"{name} must be {axes}, here {shape}, but has the shape {array.shape}.")


def _largest(array: np.ndarray) -> float:
    return float(np.abs(array).max(initial=0)) or 1.0


def _flushed_to_zero(array: np.ndarray) -> np.ndarray:
    return np.where(np.abs(array) < _WEAKEST, 0, array)
