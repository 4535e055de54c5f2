"""The gains of a channel file, and the part in use as each device's path gain times its fading."""

import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from jaxtyping import Complex, Float

from airfed.core.digests import digest_of
from airfed.core.errors import SettingError
from airfed.radio.gain_axes import Axis, arranged
from airfed.radio.gain_files import Unusable, read_array

Scaling = bool | Literal["each-device", "each-snapshot"]


@dataclass(frozen=True)
class Recording:
    gains: Complex[np.ndarray, "snapshot device port subcarrier"] = field(compare=False)
    digest: str


@dataclass(frozen=True)
class UsedGains:
    fading: Complex[np.ndarray, "snapshot device port subcarrier"]
    """Each device's has a mean power of one, over the snapshots in which it has a path."""
    snapshot_powers: Float[np.ndarray, "snapshot device"]
    """Of the fading."""
    path_gains: Float[np.ndarray, " device"]
    """The mean powers that were divided out, on the scale that `normalise` asks for."""


@functools.lru_cache(maxsize=4)
def load(path: Path, _stamp: object, variable: str | None, axes: tuple[Axis, ...]) -> Recording:
    try:
        gains = arranged(read_array(path, variable), axes, is_matlab=path.suffix.lower() == ".mat")
    except Unusable as reason:
        raise SettingError("path", f'= "{path}" {reason}') from reason
    with np.errstate(over="ignore"):
        gains = np.ascontiguousarray(gains, np.complex64)
    return Recording(gains, digest_of(gains))


@functools.lru_cache(maxsize=4)
def used_gains(
    recording: Recording, devices: int | None, ports: int, subcarriers: int | None, normalise: Scaling
) -> UsedGains:
    """Take the first devices and subcarriers, and ports that are evenly spread. The rest has no effect."""
    spread = np.linspace(0, recording.gains.shape[2] - 1, ports).round().astype(int)
    gains = recording.gains[:, :devices, :, :subcarriers].take(spread, axis=2)
    if not (np.isfinite(gains).all() and gains.any()):
        raise SettingError(
            "link.channel.path",
            "must hold gains that are finite and not all zero, in single precision, on the devices, ports "
            "and subcarriers in use. Remove the snapshots with NaN, or check axes.",
        )
    powers = np.square(np.abs(gains), dtype=float).mean(axis=(2, 3))
    # Where a ray tracer finds no path, the gains are zero. They stay so, and count in no mean.
    means = _over(powers.sum(axis=0), np.count_nonzero(powers, axis=0))
    scales = powers if normalise == "each-snapshot" else means[None]
    fading = _over(gains, np.sqrt(scales).astype(np.float32)[..., None, None])
    if isinstance(normalise, str):
        path_gains = np.ones_like(means)
    else:
        path_gains = means / means.mean() if normalise else means
    return UsedGains(fading, _over(powers, scales), path_gains)


def _over(values: np.ndarray, scales: np.ndarray) -> np.ndarray:
    return values / np.where(scales > 0, scales, 1)
