"""Measured or ray-traced gains from a file."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from jaxtyping import Complex
from pydantic import PrivateAttr, StrictBool, computed_field, model_validator

from airfed.core.component import Component, InputPath
from airfed.core.digests import digest_of
from airfed.core.errors import SettingError, suggest
from airfed.core.files import stamp
from airfed.radio.fading import MAX_PORTS, PortCount
from airfed.radio.gains import Chunk, Gains

MAX_GAINS = 2**26
_AXES = ("snapshot", "device", "port", "subcarrier")


@dataclass(frozen=True, eq=False)
class _Recording:
    gains: Complex[np.ndarray, "snapshot device port subcarrier"]
    digest: str

    @functools.cached_property
    def amplitudes(self) -> np.ndarray:
        """Each device's root mean square."""
        return np.sqrt(np.mean(np.abs(self.gains).astype(float) ** 2, axis=(0, 2, 3)))


class Measured(Component):
    """Your complex gains from a `.npy` or `.mat` file. Each symbol meets a random snapshot."""

    kind: Literal["file"] = "file"
    path: InputPath
    axes: tuple[Literal["snapshot", "device", "port", "subcarrier"], ...]
    """What each axis of the array runs over. Without "device", each draws a snapshot of its own."""
    variable: str | None = None
    """Of a `.mat` file that holds several."""
    use_ports: PortCount | None = None
    """Take only this many of the file's ports, evenly spread."""
    normalise: StrictBool = True
    """Scale the whole array to a mean power of one."""

    _recording: _Recording = PrivateAttr()

    @model_validator(mode="after")
    def _read(self) -> Self:
        if "snapshot" not in self.axes or len(set(self.axes)) < len(self.axes):
            raise SettingError("axes", 'must hold "snapshot", and no name twice.')
        if not self.path.is_file():
            raise SettingError("path", f'= "{self.path}" is not a file.')
        self._recording = _load(self.path, stamp(self.path), self.variable, self.axes, self.normalise)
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

    def check(self, devices: int, subcarriers: int) -> None:
        for axis, needed in (("device", devices), ("subcarrier", subcarriers)):
            held = self._recording.gains.shape[_AXES.index(axis)]
            if axis in self.axes and held < needed:
                raise SettingError(
                    "link.channel.path", f"holds {held} {axis}s, but the experiment has {needed}. Check axes."
                )

    def draw(self, chunk: Chunk) -> Complex[np.ndarray, "symbol device port subcarrier"]:
        gains, per_device = self._recording.gains, "device" in self.axes
        # Devices that were recorded together stay together.
        drawing = replace(chunk, devices=np.zeros(1, int)) if per_device else chunk
        snapshots = (drawing.uniforms().astype(float) * len(gains)).astype(int)[..., None]
        ports = np.linspace(0, gains.shape[2] - 1, self.ports).round().astype(int)
        picked = gains[snapshots, (chunk.devices * per_device)[:, None], ports, : chunk.subcarriers]
        return np.broadcast_to(picked, (*picked.shape[:3], chunk.subcarriers))

    def unknown(self, chunk: Chunk) -> Gains:
        """Return Gaussians of each device's own mean power, for imperfect knowledge."""
        amplitudes = self._recording.amplitudes[chunk.devices * ("device" in self.axes)]
        return Gains.of(chunk.gaussians(1) * amplitudes[:, None, None])


@functools.lru_cache(maxsize=4)
def _load(
    path: Path, _stamp: object, variable: str | None, axes: tuple[str, ...], normalise: bool
) -> _Recording:
    def refusal(reason: str) -> SettingError:
        return SettingError("path", f'= "{path}" {reason}')

    if path.suffix.lower() not in (".npy", ".mat"):
        raise refusal("must be a .npy or a .mat file.")
    try:
        array = _read_mat(path, variable) if path.suffix.lower() == ".mat" else np.load(path, mmap_mode="r")
    except NotImplementedError as error:
        raise refusal("has MATLAB's format 7.3. Save it with the option -v7.") from error
    except SettingError:
        raise
    except Exception as error:  # SciPy's reader has no one error for a damaged file.
        raise refusal(f"cannot be read: {error}.") from error
    _check_size(array.size)
    if array.dtype.kind != "c":
        raise refusal(f"must hold complex gains, not {array.dtype}. For plain magnitudes, add 0j to them.")
    if path.suffix.lower() == ".mat":
        # MATLAB drops trailing axes of length one, and has no vectors.
        array = array.ravel() if len(axes) == 1 and 1 in array.shape[:2] and array.ndim == 2 else array
        array = array.reshape(array.shape + (1,) * (len(axes) - array.ndim))
    if array.ndim != len(axes):
        raise SettingError("axes", f"names {len(axes)} axes, but the array has the shape {array.shape}.")
    if not (np.isfinite(array).all() and array.any()):
        raise refusal("must hold finite gains that are not all zero.")
    order = [*axes, *(name for name in _AXES if name not in axes)]
    gains = array.reshape(array.shape + (1,) * (4 - len(axes))).transpose(
        [order.index(name) for name in _AXES]
    )
    scale = np.sqrt(np.mean(np.abs(gains).astype(float) ** 2)) if normalise else 1
    gains = np.array(gains / scale, np.complex64, order="C")
    return _Recording(gains, digest_of(gains))


def _read_mat(path: Path, variable: str | None) -> np.ndarray:
    from scipy import io

    shapes = {name: shape for name, shape, _ in io.whosmat(path)}
    name = variable or (next(iter(shapes)) if len(shapes) == 1 else "")
    if name not in shapes:
        raise SettingError("variable", f"must name an array of {path}. {suggest(name, shapes)}")
    _check_size(int(np.prod(shapes[name])))
    return io.loadmat(path, variable_names=[name])[name]


def _check_size(gains: int) -> None:
    if gains > MAX_GAINS:
        raise SettingError("path", f"holds {gains:,} gains, past the limit of {MAX_GAINS:,}.")
