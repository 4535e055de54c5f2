"""Measured or ray-traced gains from a file."""

import functools
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from jaxtyping import Complex, Float, Int
from pydantic import BeforeValidator, PrivateAttr, computed_field, model_validator

from airfed.core.component import InputPath
from airfed.core.digests import digest_of
from airfed.core.errors import SettingError
from airfed.core.files import stamp
from airfed.radio.fading import MAX_PORTS, ChannelModel, PortCount
from airfed.radio.gain_axes import AXES, Axis, arranged, check_names
from airfed.radio.gain_files import Unusable, read_array
from airfed.radio.gains import Chunk, Gains

_DEEP_FADES = (0.1, 0.01, 0.001)
"""Of the mean power. Under Rayleigh fading, at most this share of the snapshots is weaker."""
_MOST_DEEP_FADES = 0.25
"""The share below the first of them, under the most severe Nakagami fading, m = 1/2."""
_SIGNIFICANCE = 1e-3
_MAX_DECIBELS = 300
"""The schemes divide by a path gain in single precision."""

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
def load_recording(path: Path, _stamp: object, variable: str | None, axes: tuple[Axis, ...]) -> Recording:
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


def _known_scaling(value: Any) -> Any:
    if not isinstance(value, bool) and value not in ("each-device", "each-snapshot"):
        raise ValueError('must be true, false, "each-device" or "each-snapshot".')
    return value


class Measured(ChannelModel):
    """Your measured or ray-traced gains from a file. Each symbol uses a random snapshot of them."""

    kind: Literal["file"] = "file"
    path: InputPath
    """A `.npy`, `.npz` or `.mat` file of complex gains, relative to the experiment file."""
    axes: tuple[Axis, ...]
    """What each axis of the array runs over, in its order; those of length one may all be left out.
    "real-imag" holds the two parts of a gain, and of an axis named "first" only the first entry is used."""
    variable: str | None = None
    """The array to read, where a `.npz` or `.mat` file holds several. Dots lead into structs: "scene.H"."""
    use_ports: PortCount | None = None
    """Take only this many of the file's ports, evenly spread. Without it, all are used."""
    normalise: Annotated[Scaling, BeforeValidator(_known_scaling)] = True
    """How much of the file's path loss stays: the differences between devices (true), all of it (false), none
    ("each-device"), or not even the differences between snapshots ("each-snapshot")."""

    _recording: Recording = PrivateAttr()
    _devices: int | None = PrivateAttr(None)
    _subcarriers: int | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _read(self) -> Self:
        check_names(self.axes)
        if self.normalise == "each-device" and "device" not in self.axes:
            raise SettingError("normalise", '= "each-device" needs "device" in axes.')
        if not self.path.is_file():
            raise SettingError("path", f'= "{self.path}" is not a file.')
        # A plug-in that builds this channel as it runs must be seen to read the file, even from the cache.
        self.path.open("rb").close()
        self._recording = load_recording(self.path, stamp(self.path), self.variable, self.axes)
        held = self._recording.gains.shape[2]
        if self.ports > min(held, MAX_PORTS):
            raise SettingError(
                "use_ports", f"must be at most {min(held, MAX_PORTS)}: the file has {held} ports."
            )
        return self

    @computed_field  # type: ignore[prop-decorator]
    @property
    def digest(self) -> str:
        return self._recording.digest

    @property
    def ports(self) -> int:
        return self.use_ports or self._recording.gains.shape[2]

    @property
    def snapshots(self) -> int:
        return len(self._recording.gains)

    def identity(self) -> dict[str, Any]:
        identity = super().identity()
        del identity["path"]
        return identity | {"digest": self.digest}

    @property
    def is_cut(self) -> bool:
        """Whether it knows the number of devices."""
        return self._devices is not None

    def cut(self, subcarriers: int, devices: int | None = None) -> Self:
        """Return the channel of the first subcarriers and devices, which alone set its scale."""
        cut = self.model_copy()
        cut._subcarriers, cut._devices = subcarriers, devices
        return cut

    def draw(self, chunk: Chunk) -> Gains:
        fading, per_device = self._used.fading, "device" in self.axes
        # Devices that were recorded together stay together.
        drawing = replace(chunk, devices=np.zeros(1, int)) if per_device else chunk
        snapshots = (drawing.uniforms().astype(float) * len(fading)).astype(int)
        picked = fading[snapshots, self._columns(chunk.devices), :, : chunk.subcarriers]
        return Gains.of(np.broadcast_to(picked, (*picked.shape[:3], chunk.subcarriers)))

    def path_gains(self, devices: Int[np.ndarray, " device"]) -> Float[np.ndarray, " device"]:
        """Return each device's mean power gain, which `draw` leaves out."""
        return self._used.path_gains[self._columns(devices)]

    def _columns(self, devices: Int[np.ndarray, " device"]) -> Int[np.ndarray, " device"]:
        return devices if "device" in self.axes else np.zeros_like(devices)

    @property
    def _used(self) -> UsedGains:
        return used_gains(self._recording, self._devices, self.ports, self._subcarriers, self.normalise)

    def check(self, devices: int, subcarriers: int, threshold: float) -> None:
        for axis, needed in (("device", devices), ("subcarrier", subcarriers)):
            held = self._recording.gains.shape[AXES.index(axis)]
            if axis in self.axes and held < needed:
                fix = f'name that axis "first", so that it serves all {axis}s' if held == 1 else "use fewer"
                raise _refusal(
                    f"holds {held} {axis}s, but the experiment has {needed}. Check axes, or {fix}."
                )
        used = self.cut(subcarriers, devices)._used
        has_one_gain = used.fading[0, 0].size == 1
        if self.normalise == "each-snapshot" and has_one_gain:
            raise SettingError(
                "link.channel.normalise",
                '= "each-snapshot" would leave no fading, since a snapshot is a single gain.',
            )
        if devices > 1 and self.snapshots == 1 and "device" not in self.axes and not has_one_gain:
            raise _refusal(
                "holds one snapshot and no devices, so all devices would fade alike. If an axis runs over "
                'users or places, name it "device" or "snapshot". Or repeat the gains along a "device" axis.'
            )
        _check_paths(used)
        _check_snapshots(used.snapshot_powers, threshold)


def _check_paths(used: UsedGains) -> None:
    [blocked] = np.nonzero(~used.snapshot_powers.any(axis=0))
    if blocked.size:
        raise _refusal(
            f"holds only zeros for {blocked.size} of the devices in use, as where a ray tracer finds no "
            f"path. They could never send. Remove them from the file; the first has the index {blocked[0]}."
        )
    for device, decibels in enumerate(10 * np.log10(used.path_gains)):
        if abs(decibels) > _MAX_DECIBELS:
            raise _refusal(
                f"gives the device with the index {device} a path gain of {decibels:.0f} dB, past the limit "
                f"of ±{_MAX_DECIBELS} dB. Scale its gains, or remove it from the file."
            )


def _check_snapshots(powers: Float[np.ndarray, "snapshot device"], threshold: float) -> None:
    """A device has one path gain. Refuse more snapshots below the threshold than fading or chance explain."""
    from scipy.special import bdtrc

    reached = np.count_nonzero(powers, axis=0)
    share = 0.0
    # A few snapshots are enough evidence if they are very weak.
    for depth in _DEEP_FADES:
        weak = np.count_nonzero((powers > 0) & (powers < min(depth, threshold**2)), axis=0)
        is_significant = bdtrc(weak - 1, reached, depth) < _SIGNIFICANCE / len(weak)
        share = max(share, np.max(is_significant * weak / reached))
    if share > _MOST_DEEP_FADES:
        raise _refusal(
            f"holds a path loss that changes between snapshots: link.threshold would take {share:.0%} of a "
            "device's snapshots for deep fades. If the snapshots are the places of devices, name their axis "
            '"device", which keeps each loss. To remove the losses, set link.channel.normalise = '
            '"each-snapshot". To make the devices invert them, lower link.threshold.'
        )


def _refusal(reason: str) -> SettingError:
    return SettingError("link.channel.path", reason)
