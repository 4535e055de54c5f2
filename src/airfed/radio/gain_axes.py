"""From a file's array, and the user's names for its axes, to complex gains on the four axes of a channel."""

import math
from typing import Literal

import numpy as np
from jaxtyping import Complex

from airfed.core.errors import SettingError
from airfed.radio.gain_files import Unusable

Axis = Literal["snapshot", "device", "port", "subcarrier", "real-imag", "first"]

AXES: tuple[Axis, ...] = ("snapshot", "device", "port", "subcarrier")
_REPEATABLE = ("snapshot", "first")


def check_names(axes: tuple[Axis, ...]) -> None:
    if not set(axes) & set(AXES):
        raise SettingError("axes", 'must hold at least one of "snapshot", "device", "port" and "subcarrier".')
    for name in axes:
        if name not in _REPEATABLE and axes.count(name) > 1:
            raise SettingError("axes", f'holds "{name}" twice. Only "snapshot" and "first" may be repeated.')


def arranged(
    array: np.ndarray, axes: tuple[Axis, ...], *, is_matlab: bool
) -> Complex[np.ndarray, "snapshot device port subcarrier"]:
    if not array.size:
        raise Unusable(f"holds no gains: its array has the shape {array.shape}.")
    _check_complex(array, axes)
    array = array.reshape(_named_shape(array.shape, axes, is_matlab))
    array = array[tuple(0 if name == "first" else slice(None) for name in axes)]
    names = [name for name in axes if name != "first"]
    if "real-imag" in names:
        array = _joined(array, names.index("real-imag"))
        names.remove("real-imag")
    places = {axis: [place for place, name in enumerate(names) if name == axis] for axis in AXES}
    lengths = [math.prod(array.shape[place] for place in places[axis]) for axis in AXES]
    return array.transpose([place for axis in AXES for place in places[axis]]).reshape(lengths)


def _check_complex(array: np.ndarray, axes: tuple[Axis, ...]) -> None:
    is_complex = array.dtype.kind == "c"
    if is_complex and "real-imag" in axes:
        raise SettingError("axes", 'holds "real-imag", but the gains are complex already. Rename that axis.')
    if is_complex or "real-imag" in axes:
        return
    if 2 in array.shape:
        fix = 'If an axis of length 2 holds the real and imaginary parts, name it "real-imag" in axes.'
    else:
        fix = "If the real and imaginary parts are stored apart, save real + 1j * imag."
    raise Unusable(
        f"must hold complex gains, not {array.dtype} of the shape {array.shape}. {fix} Only if the gains "
        "have no phase, save h + 0j in NumPy or complex(h) in MATLAB."
    )


def _named_shape(shape: tuple[int, ...], axes: tuple[Axis, ...], is_matlab: bool) -> tuple[int, ...]:
    """Return the length of each named axis. The names are those of all axes, or of all longer than one."""
    if len(axes) == len(shape):
        return shape
    if len(axes) > len(shape) and is_matlab:  # It drops the last axes if they have length one.
        return shape + (1,) * (len(axes) - len(shape))
    longer = tuple(length for length in shape if length > 1)
    if len(axes) == len(longer):
        return longer
    if not longer:
        return (1,) * len(axes)
    cells = ", with the axes of any cells or structs in front" if is_matlab else ""
    or_longer = f", or only the {len(longer)} longer than one" if len(longer) < len(shape) else ""
    raise SettingError(
        "axes",
        f"names {len(axes)} axes, but the array has the shape {shape}{cells}. Name all {len(shape)} in "
        f'their order{or_longer}. The name "first" takes only the first entry of an axis.',
    )


def _joined(parts: np.ndarray, axis: int) -> np.ndarray:
    if parts.shape[axis] != 2:
        raise SettingError(
            "axes", f'gives the name "real-imag" to an axis of length {parts.shape[axis]}, not 2. Move it.'
        )
    real, imag = np.moveaxis(parts, axis, 0)
    return real + 1j * imag
