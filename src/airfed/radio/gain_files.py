"""One array of numbers from a file of NumPy or MATLAB. No pickle is ever loaded."""

import math
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from airfed.core.errors import SettingError, suggest
from airfed.core.npy_headers import read_shape_and_type

MAX_GAINS = 2**26
MAX_BYTES = 2**31
"""Of a MATLAB file before version 7.3, which is held in memory to list its variables."""

_VERSION_4, _VERSION_7_3 = 0, 2
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_READABLE_CLASSES = {"double", "single", "cell", "struct", *_INTEGERS}


class Unusable(Exception):
    """The file holds no usable gains. The message goes on from the file's name."""


def read_array(path: Path, variable: str | None) -> np.ndarray:
    suffix = path.suffix.lower()
    readers = {".npy": _read_npy, ".npz": _read_npz, ".mat": _read_mat}
    if suffix not in readers:
        raise Unusable("must be a .npy, .npz or .mat file.")
    try:
        array = readers[suffix](path, variable or "")
    except (SettingError, Unusable):
        raise
    except Exception as error:  # The libraries have no one error for a damaged file.
        writer = "save -v7 in MATLAB or Octave" if suffix == ".mat" else "numpy.save or numpy.savez"
        raise Unusable(
            f"cannot be read as a {suffix} file: {str(error).rstrip('.')}. Write it again, with {writer}."
        ) from error
    # MATLAB 7.3 stores a complex number as a record of two parts, and so does a copy of it in NumPy.
    return array["real"] + 1j * array["imag"] if array.dtype.names else array


def _read_npy(path: Path, variable: str) -> np.ndarray:
    if variable:
        raise SettingError("variable", "has no effect, since a .npy file holds one array. Remove it.")
    with path.open("rb") as file:
        return _read_numpy(file)


def _read_npz(path: Path, variable: str) -> np.ndarray:
    with zipfile.ZipFile(path) as archive:
        members = {member.removesuffix(".npy"): member for member in archive.namelist()}
        with archive.open(members[_chosen(variable, members, path.name)]) as file:
            return _read_numpy(file)


def _read_numpy(file: IO[bytes]) -> np.ndarray:
    shape, dtype = read_shape_and_type(file)
    if dtype.hasobject:
        raise Unusable(
            "holds pickled Python objects, such as a dictionary or arrays of unequal shapes. They are not "
            "loaded, since that could run code. Save the gains alone, as one array."
        )
    _check_numbers(dtype)
    _check_size(math.prod(shape))
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=False)


def _read_mat(path: Path, variable: str) -> np.ndarray:
    import h5py
    from scipy.io import matlab

    name, *fields = variable.split(".")
    version, _ = matlab.matfile_version(path)
    if version == _VERSION_7_3:
        with h5py.File(path, "r") as file:
            # The groups #refs# and #subsystem# hold what is inside cells and objects.
            name = _chosen(name, [one for one in file if not one.startswith("#")], path.name)
            return _gathered(file[name], name, fields)

    if path.stat().st_size > MAX_BYTES:
        raise Unusable(f"is past the limit of {MAX_BYTES:,} bytes. Save the gains alone, or with -v7.3.")
    with path.open("rb") as file:
        if version == _VERSION_4:
            sources = {one: file for one, _, _ in matlab.whosmat(file)}
        else:
            # `whosmat` fails on a file with a string or another object in it, so each variable is split off.
            # Objects come with the name "None", and their insides with no name.
            sources = {one: part for one, part in matlab.varmats_from_mat(file) if one not in ("", "None")}
        name = _chosen(name, sources, path.name)
        shapes = {one: shape for one, shape, _ in matlab.whosmat(sources[name])}
        _check_size(math.prod(shapes[name]))
        return _gathered(matlab.loadmat(sources[name], variable_names=[name])[name], name, fields)


def _gathered(entry: Any, name: str, fields: list[str], copies: int = 1) -> np.ndarray:
    """Follow `fields` down from MATLAB's entry called `name`, and stack what the cells on the way hold.

    `copies` counts the entries that are stacked with this one, so that the first tells the size of all.
    """
    import h5py

    content = _from_h5py(entry, copies) if isinstance(entry, h5py.HLObject) else _from_scipy(entry, copies)
    if isinstance(content, Mapping):
        asked = f"{name}.{fields[0]}" if fields else ""
        by_dotted_name = {f"{name}.{field}": field for field in content}
        found = _chosen(asked, by_dotted_name, f'the struct "{name}"')
        return _gathered(content[by_dotted_name[found]], found, fields[1:], copies)
    if not content.size:
        raise Unusable(f'holds an empty array in "{name}". Fill it, or remove it.')
    if content.dtype != object:
        _check_numbers(content.dtype)
        if fields:
            raise SettingError("variable", f'goes past "{name}", which is no struct. End it there.')
        return content

    arrays = [_gathered(cell, name, fields, copies * content.size) for cell in content.flat]
    first, *others = dict.fromkeys(array.shape for array in arrays)
    if others:
        raise Unusable(
            f'holds arrays of the shapes {first} and {others[0]} in the cells or structs of "{name}". Cut '
            "them to one shape, so that they can be stacked."
        )
    # MATLAB has no vectors, but a row or a column of cells is meant as one.
    cells = (content.size,) if max(content.shape) == content.size else content.shape
    return np.stack(arrays).reshape(cells + first)


def _from_scipy(entry: Any, copies: int) -> Mapping[str, Any] | np.ndarray:
    """Return a struct's fields, or an array. In an array of structs, each field is a cell array."""
    # SciPy gives objects, functions and sparse matrices types of their own.
    if type(entry) is not np.ndarray:
        raise _not_an_array("object, sparse matrix or empty struct")
    _check_size(entry.size * copies)
    if not entry.dtype.names:
        return entry
    return {field: entry[field].item() if entry.size == 1 else entry[field] for field in entry.dtype.names}


def _from_h5py(entry: Any, copies: int) -> Mapping[str, Any] | np.ndarray:
    """Return the same as `_from_scipy`, but read nothing that is nested deeper."""
    kind = np.asarray(entry.attrs.get("MATLAB_class", "double")).astype(str).item()
    if "MATLAB_sparse" in entry.attrs:
        raise _not_an_array("sparse matrix")
    if kind not in _READABLE_CLASSES:
        raise _not_an_array(kind)
    if "MATLAB_empty" in entry.attrs:
        return np.empty(0)
    if isinstance(entry, Mapping):
        return entry
    _check_size(entry.size * copies)
    array = entry[...].T  # HDF5 lists the axes from last to first.
    return np.frompyfunc(entry.file.get, 1, 1)(array) if array.dtype == object else array


def _chosen(name: str, names: Collection[str], holder: str) -> str:
    """Return the name that was asked for, or else the only one that there is."""
    if not names:
        raise Unusable(f"holds no array in {holder}. Save the gains as a plain array, not inside an object.")
    if not name and len(names) == 1:
        return next(iter(names))
    if name not in names:
        raise SettingError("variable", f"must name an array of {holder}. {suggest(name, names)}")
    return name


def _check_size(numbers: int) -> None:
    if numbers > MAX_GAINS:
        raise Unusable(f"holds {numbers:,} gains, past the limit of {MAX_GAINS:,}. Save a part of them.")


def _check_numbers(dtype: np.dtype) -> None:
    parts = [dtype["real"], dtype["imag"]] if dtype.names == ("real", "imag") else [dtype]
    if any(part.kind not in "iufc" for part in parts):
        held = "text" if dtype.kind in "SU" else f"values of the type {dtype}"
        raise Unusable(f"holds {held} where complex gains belong. Save the gains as one array of numbers.")


def _not_an_array(kind: str) -> Unusable:
    return Unusable(
        f"holds a MATLAB {kind} where complex gains belong. Set variable to another array, or save the gains "
        "as a plain, full array."
    )
