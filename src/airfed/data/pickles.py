"""Pickles of plain data and NumPy arrays, read without running any of their code."""

import pickle
from typing import IO, Any

import numpy as np

_DAMAGE = (pickle.UnpicklingError, AttributeError, LookupError, TypeError, OverflowError, MemoryError)
_NAMES_IN_AN_ARRAY = {
    ("numpy.core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy.core.multiarray", "scalar"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
}


class _Inert:
    """Stands for NumPy's own classes, which a forged file could make read any memory."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[_Inert]:
        if (module, name) not in _NAMES_IN_AN_ARRAY:
            raise ValueError(f"it holds a pickled {module}.{name}, which could run code. Save plain arrays")
        return _Inert


def unpickle(file: IO[bytes]) -> Any:
    """Return the content, in which the texts of Python 2 are bytes. Raise a ValueError for any other."""
    try:
        return _with_arrays(_RestrictedUnpickler(file, encoding="bytes").load())
    except (*_DAMAGE, RecursionError) as error:
        raise ValueError(f"it holds a damaged pickle ({error})") from error


def _with_arrays(loaded: Any) -> Any:
    if isinstance(loaded, dict):
        return {key: _with_arrays(value) for key, value in loaded.items()}
    if isinstance(loaded, list | tuple):
        return type(loaded)(map(_with_arrays, loaded))
    if not isinstance(loaded, _Inert):
        return loaded
    if not hasattr(loaded, "state"):
        inert_type, content = loaded.arguments
        return np.frombuffer(content, _dtype(inert_type))[0]
    _, shape, inert_type, is_by_column, content = loaded.state
    if isinstance(content, list):
        objects = np.fromiter(map(_with_arrays, content), object).reshape(shape)
        # NumPy saves a dictionary as an array without axes.
        return objects if objects.ndim else objects.item()
    return np.frombuffer(content, _dtype(inert_type)).reshape(shape, order="F" if is_by_column else "C")


def _dtype(inert: _Inert) -> np.dtype:
    return np.dtype(inert.arguments[0]).newbyteorder(inert.state[1])
