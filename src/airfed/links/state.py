"""What the parts of a run keep from round to round. This tree and the model are the checkpoint."""

from __future__ import annotations

import ast
from collections import UserDict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

import numpy as np
from jaxtyping import Int

from airfed.core.memory import require_memory
from airfed.kernels.arrays import is_tensor, on_host
from airfed.kernels.devices import upload

if TYPE_CHECKING:
    import torch

_GROWTH = 1.25
"""The factor by which a full table grows, so that a new device seldom costs a copy of all rows."""


class DeviceTable:
    """A row for each device, by its id. Only devices that were written take memory.

    `State.table` returns one. The rows are tensors or NumPy arrays, as they were first written.

    Example:
        >>> import numpy as np
        >>> from airfed.extend import State
        >>> table = State().table("residuals")
        >>> table.write(np.array([7]), np.array([[1.0, 2.0]]))
        >>> table.read(np.array([3, 7]), default=np.zeros(2)).tolist()
        [[0.0, 0.0], [1.0, 2.0]]
    """

    def __init__(self) -> None:
        self._places: dict[int, int] = {}
        self._rows: Any = None

    def read(self, devices: Int[np.ndarray, " device"], default: Any) -> Any:
        """Return a copy of these devices' rows.

        Args:
            devices: [device], their ids.
            default: The row of a device that has none yet.
        """
        places = np.array([self._places.get(device, -1) for device in np.asarray(devices).tolist()], int)
        if self._rows is None:
            default = default if is_tensor(default) else np.asarray(default)
            rows = _empty_rows(len(places), like=default[None])
            rows[:] = default
            return rows
        rows = self._rows[self._index(places)]
        if (places < 0).any():
            rows[self._index(np.flatnonzero(places < 0))] = default
        return rows

    def write(self, devices: Int[np.ndarray, " device"], rows: Any) -> None:
        """Replace these devices' rows, in place.

        Args:
            devices: [device], their ids.
            rows: [device, ...], real numbers.
        """
        rows = _real("A table's rows", rows)
        shape = (len(devices), *(rows if self._rows is None else self._rows).shape[1:])
        if tuple(rows.shape) != shape:
            raise ValueError(f"The table takes rows of the shape {shape} here, not {tuple(rows.shape)}.")
        if not len(rows):
            return
        if self._rows is not None:
            rows = self._in_own_type(rows)
        known = self._places
        places = [known.setdefault(device, len(known)) for device in np.asarray(devices).tolist()]
        if self._rows is None:
            self._rows = _empty_rows(len(known), like=rows)
        elif len(known) > len(self._rows):
            before = self._rows
            count = max(len(known), int(_GROWTH * len(before)))
            if not is_tensor(before) or before.is_cpu:
                # No estimate knows of a plug-in's tables.
                require_memory(
                    count * before[0].nbytes, f"A table of {count:,} devices", "Use fewer devices."
                )
            self._rows = _empty_rows(count, like=before)
            self._rows[: len(before)] = before
        self._rows[self._index(np.array(places, int))] = rows

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of devices that were written, and then the shape of a row."""
        return (len(self._places), *(() if self._rows is None else self._rows.shape[1:]))

    def _in_own_type(self, rows: Any) -> Any:
        own = self._rows
        if rows.dtype == own.dtype:
            return rows
        given, held = (on_host(array[:0]).dtype for array in (rows, own))
        if not np.can_cast(given, held, "same_kind"):
            raise ValueError(f"The table holds {held}, as first written, and would round rows of {given}.")
        return upload(rows, own.device).to(own) if is_tensor(own) else on_host(rows)

    def _index(self, places: np.ndarray) -> Any:
        return upload(places, self._rows.device) if is_tensor(self._rows) else places


def _empty_rows(count: int, like: Any) -> Any:
    shape = (count, *like.shape[1:])
    return like.new_empty(shape) if is_tensor(like) else np.empty(shape, like.dtype)


class State(UserDict[Any, Any]):
    """What a part keeps from one round to the next. It is checkpointed, so a resumed run has the same bits.

    A part finds its own in `round_.state`, and uses it as a dictionary. It stores copies of real numbers,
    under texts or whole numbers. A tensor comes back as a tensor, and anything else as a NumPy array.

    Example:
        >>> from airfed.extend import State
        >>> state = State()
        >>> state["calls"] = state.setdefault("calls", 0) + 1
        >>> state.at("cell-0")["scale"] = 0.5
        >>> state.table("ages").write([4], [2])
        >>> int(state["calls"]), float(state["cell-0"]["scale"])
        (1, 0.5)
    """

    def __setitem__(self, name: Any, value: Any) -> None:
        if not isinstance(value, State | DeviceTable):
            value = _copy(_real(f'"{name}"', value))
        self.data[_plain(name)] = value

    def setdefault(self, name: Any, default: Any = None) -> Any:
        """Return an entry, after storing `default` if there is none.

        Args:
            name: The entry's.
            default: Its first value.
        """
        if name not in self:
            self[name] = default
        return self[name]

    def at(self, name: str) -> State:
        """Return the branch of this name, which is empty at first.

        Args:
            name: Any text that names no other entry.
        """
        return self._branch(name, State)

    def table(self, name: str) -> DeviceTable:
        """Return the table of this name, with a row for each device. It is empty at first.

        Args:
            name: Any text that names no other entry.
        """
        return self._branch(name, DeviceTable)

    def _branch(self, name: Any, cls: type) -> Any:
        if name not in self.data:
            self.data[_plain(name)] = cls()
        branch = self.data[name]
        if type(branch) is not cls:
            raise ValueError(f'"{name}" already names another part of the state. Choose another name.')
        return branch


def replace_entries(state: State, entries: Mapping[Any, Any]) -> None:
    """`entries` may be the state's own dictionary, as a part that returns what it got has it."""
    state.data = {}
    for name, value in entries.items():
        state[name] = value


def _real(what: str, value: Any) -> Any:
    """A checkpoint must give back the same type, or a resumed run would differ from a fresh one."""
    if is_tensor(value):
        value = value.detach()
        is_real = not value.is_complex() and "bfloat" not in str(value.dtype)
    else:
        value = np.asarray(value)
        is_real = value.dtype.kind in "biuf" and value.dtype.itemsize <= 8
    if not is_real:
        raise ValueError(
            f"Memory and state must be arrays of real numbers. {what} has the type {value.dtype}."
        )
    return value


def _copy(value: Any) -> Any:
    """The layout is a checkpoint's, since it decides the order of some sums."""
    if not is_tensor(value):
        return value.copy()
    import torch

    return value.clone(memory_format=torch.contiguous_format)


def _plain(name: object) -> object:
    if isinstance(name, str):
        return str(name)
    if isinstance(name, int | np.integer):
        return int(name)
    if isinstance(name, tuple):
        return tuple(map(_plain, name))
    raise ValueError(f"Memory and state must be named by texts or whole numbers, which {name!r} is not.")


def as_arrays(state: State, prefix: str = "") -> dict[str, np.ndarray]:
    """Return the leaves by their paths, such as `uplink/cell-0/port-rule#rows`. They share its memory."""
    arrays: dict[str, np.ndarray] = {}
    for name, value in state.items():
        path = prefix + (quote(name, safe=" ") if isinstance(name, str) else "=" + quote(repr(name), safe=""))
        if isinstance(value, State):
            arrays |= as_arrays(value, f"{path}/")
        elif not isinstance(value, DeviceTable):
            arrays |= _leaf(path, value)
        elif value._rows is not None:
            arrays[f"{path}#ids"] = np.array(list(value._places), int)
            arrays |= _leaf(f"{path}#rows", value._rows[: len(value._places)])
    return arrays


def _leaf(path: str, value: Any) -> dict[str, np.ndarray]:
    return {f"{path}#tensor" if is_tensor(value) else path: on_host(value)}


def branch_from_arrays(arrays: Mapping[str, np.ndarray], name: str) -> State:
    """Return a copy of one branch, with NumPy arrays in place of its tensors."""
    return from_arrays({key: arrays[key] for key in arrays if key.startswith(f"{name}/")}, None).at(name)


def from_arrays(arrays: Mapping[str, np.ndarray], device: torch.device | None) -> State:
    """Return a copy of the state that gave these arrays, with its tensors on `device`."""
    root = State()
    for key, array in arrays.items():
        path, *marks = key.split("#")
        *branches, name = (
            ast.literal_eval(unquote(part[1:])) if part.startswith("=") else unquote(part)
            for part in path.split("/")
        )
        state = root
        for branch in branches:
            state = state.at(branch)
        value = upload(array, device) if device and "tensor" in marks else array
        if "rows" in marks:
            state.table(name).write(arrays[f"{path}#ids"], value)
        elif "ids" not in marks:
            state[name] = value
    return root
