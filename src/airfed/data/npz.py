"""NumPy's `.npz` files: one for all samples, or one for each client."""

import zipfile
import zlib
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from airfed.core.component import InputPath
from airfed.core.errors import InputError
from airfed.core.npy_headers import read_shape_and_type
from airfed.data.files import Files, files_in, require_one_set
from airfed.data.parts import VALIDATION
from airfed.data.pickles import unpickle
from airfed.data.values import require_room


class Npz(Files):
    """Your `.npz` file, such as those of Keras and MedMNIST, or a folder with one for each client."""

    may_count_clients = True

    kind: Literal["npz"] = "npz"
    path: InputPath
    """A file, a folder of files, or a folder that holds such folders named `train` and `test`."""

    @model_validator(mode="after")
    def _count_clients(self) -> Self:
        return self.with_a_device_for_each_client() if self.path.is_dir() else self

    def read_set(self, path: Path, name: str) -> Any:
        if path.is_file():
            return _read(path, name)
        files = files_in(path, ".npz")
        if not name and {file.stem.lower() for file in files} <= {"train", "test", *VALIDATION}:
            return {file.stem: _read(file, file.stem.lower()) for file in files}
        require_one_set(files)
        return {"clients": {file.stem: _read(file, name) for file in files}}


def _read(path: Path, set_name: str) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            if len(set(names)) < len(names):
                raise ValueError("two of its arrays have one name")
            arrays = {name.removesuffix(".npy"): _read_array(archive, name) for name in names}
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} cannot be read as a .npz file: {error}.") from error
    if arrays.keys() == {f"x_{set_name}", f"y_{set_name}"}:
        return arrays[f"x_{set_name}"], arrays[f"y_{set_name}"]
    # Many benchmarks save one dictionary, as in savez(file, data={"x": ..., "y": ...}).
    only = next(iter(arrays.values())) if len(arrays) == 1 else None
    return only if isinstance(only, dict) else arrays


def _read_array(archive: zipfile.ZipFile, name: str) -> Any:
    with archive.open(name) as file:
        shape, dtype = read_shape_and_type(file)
        require_room(shape, dtype.itemsize)
        if dtype.hasobject:
            require_room((1, archive.getinfo(name).file_size // 4), 4)
            return unpickle(file)
        file.seek(0)
        return np.lib.format.read_array(file)
