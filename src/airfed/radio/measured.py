"""Measured or ray-traced gains from a file."""

from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from jaxtyping import Complex, Float, Int
from pydantic import BeforeValidator, PrivateAttr, computed_field, model_validator

from airfed.core.component import Component, InputPath
from airfed.core.errors import SettingError
from airfed.core.files import stamp
from airfed.radio.fading import MAX_PORTS, PortCount
from airfed.radio.gain_axes import AXES, Axis, check_names
from airfed.radio.gains import Chunk, Gains
from airfed.radio.recording import Recording, Scaling, load
from airfed.radio.recording_notes import ALL_ALIKE, note_on_path_loss, note_on_zeros


def _known_scaling(value: Any) -> Any:
    if not isinstance(value, bool) and value not in ("each-device", "each-snapshot"):
        raise ValueError('must be true, false, "each-device" or "each-snapshot".')
    return value


class Measured(Component):
    """Your measured or ray-traced gains from a file. Each symbol meets a random snapshot of them."""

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
    """Scale the whole array to a mean power of one, which keeps the differences between devices.
    "each-device" scales each device by itself, and "each-snapshot" each snapshot of each device."""

    _recording: Recording = PrivateAttr()

    @model_validator(mode="after")
    def _read(self) -> Self:
        check_names(self.axes)
        if self.normalise == "each-device" and "device" not in self.axes:
            raise SettingError("normalise", '= "each-device" needs "device" in axes.')
        if not self.path.is_file():
            raise SettingError("path", f'= "{self.path}" is not a file.')
        self._recording = load(self.path, stamp(self.path), self.variable, self.axes, self.normalise)
        _, _, held, subcarriers = self._recording.gains.shape
        if self.normalise == "each-snapshot" and held == subcarriers == 1:
            raise SettingError(
                "normalise", '= "each-snapshot" would leave no fading, since a snapshot is a single gain.'
            )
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
            held = self._recording.gains.shape[AXES.index(axis)]
            if axis in self.axes and held < needed:
                cure = f'name that axis "first", so that it serves all {axis}s' if held == 1 else "use fewer"
                raise SettingError(
                    "link.channel.path",
                    f"holds {held} {axis}s, but the experiment has {needed}. Check axes, or {cure}.",
                )

    def notes(self, threshold: float) -> tuple[str, ...]:
        """Tell of what the file holds that the user may not expect, at this `link.threshold`."""
        all_alike = self.snapshots == 1 and "device" not in self.axes
        notes = (
            ALL_ALIKE if all_alike else None,
            note_on_zeros(self._recording),
            note_on_path_loss(self._recording, threshold),
        )
        return tuple(note for note in notes if note)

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
        return Gains.of(chunk.gaussians(1) * self.amplitudes(chunk.devices)[:, None, None])

    def amplitudes(self, devices: Int[np.ndarray, " device"]) -> Float[np.ndarray, " device"]:
        """Return the root mean square of each device's gains."""
        return self._recording.amplitudes[devices * ("device" in self.axes)]
