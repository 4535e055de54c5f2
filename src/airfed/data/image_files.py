"""Readers for the official file formats of MNIST and CIFAR-10."""

import contextlib
import gzip
import io
import math
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8

from airfed.core.errors import InputError
from airfed.core.memory import require_memory
from airfed.data.pickles import unpickle

IDX_FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
CIFAR_ARCHIVE = "cifar-10-binary.tar.gz"
CIFAR_PYTHON_ARCHIVE = "cifar-10-python.tar.gz"
CIFAR_BATCHES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
"""The files of the Python version."""
CIFAR_FILES = tuple(f"{batch}.bin" for batch in CIFAR_BATCHES)
OFFLINE_HINT = 'The data set "mnist-5k" needs no files.'

_IDX_IMAGE = (28, 28)
_IDX_MAGIC = 0x800
"""Starts an IDX file of bytes, once the number of its axes is added."""
_CIFAR_IMAGE = (3, 32, 32)
_CIFAR_RECORD = 1 + math.prod(_CIFAR_IMAGE)
"""[byte]. A label and its image."""
_BYTES_A_PIXEL = 10
"""The byte and its copy, the standardised float, and a second one on the way there."""


class Images(NamedTuple):
    train: UInt8[np.ndarray, "sample channel row column"]
    train_labels: UInt8[np.ndarray, " sample"]
    test: UInt8[np.ndarray, "test_sample channel row column"]
    test_labels: UInt8[np.ndarray, " test_sample"]


def find_idx(folder: Path, torchvision_name: str) -> list[Path]:
    """Return the four IDX files, packed or not, from a folder or torchvision's layout below it."""
    places = (folder, folder / "raw", folder / torchvision_name / "raw")
    found = {}
    for name in IDX_FILES:
        # Some unpackers restore the names with a dot that the archives record.
        spellings = (name, f"{name}.gz", name.replace("-idx", ".idx"))
        paths = (place / spelling for place in places for spelling in spellings)
        found[name] = next((path for path in paths if path.is_file()), None)
    if missing := [name for name, path in found.items() if path is None]:
        raise InputError(f"{folder} lacks {', '.join(missing)} (plain or .gz). {OFFLINE_HINT}")
    return [path for path in found.values() if path]


def read_idx(files: list[Path]) -> Images:
    train_file, train_label_file, test_file, test_label_file = files
    train, train_labels = _read_idx_pair(train_file, train_label_file)
    test, test_labels = _read_idx_pair(test_file, test_label_file, pixels_before=train.size)
    return Images(train, train_labels, test, test_labels)


def _read_idx_pair(
    image_file: Path, label_file: Path, pixels_before: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    images = _read_idx_array(image_file, _IDX_IMAGE, pixels_before)
    labels = _read_idx_array(label_file, (), pixels_before)
    _check_labels(labels, len(images), label_file)
    return images[:, None], labels


def _read_idx_array(path: Path, item: tuple[int, ...], pixels_before: int) -> np.ndarray:
    axes = 1 + len(item)
    opened = gzip.open if path.suffix == ".gz" else open
    with _reading(path), opened(path, "rb") as file:
        header = file.read(4 * (1 + axes))
        magic, count, *shape = np.frombuffer(header, ">u4").tolist()
        if magic != _IDX_MAGIC + axes or tuple(shape) != item:
            raise ValueError(
                f"its header is not that of {'28×28 images' if item else 'labels'} in IDX format"
            )
        size = count * math.prod(item)
        _require_room(pixels_before + size, path)
        # One byte more shows a file that is too long, without unpacking the rest of it.
        content = file.read(size + 1)
        if count == 0 or len(content) != size:
            raise ValueError(f"its length does not match the {count:,} items in its header")
        return np.frombuffer(content, np.uint8).reshape(count, *item)


def find_cifar(folder: Path) -> list[Path]:
    """Return the six batches of the binary or the Python version, or else the archive that holds them."""
    for names, subfolder in ((CIFAR_FILES, "cifar-10-batches-bin"), (CIFAR_BATCHES, "cifar-10-batches-py")):
        for place in (folder, folder / subfolder):
            if all((place / name).is_file() for name in names):
                return [place / name for name in names]
    for archive in (CIFAR_ARCHIVE, CIFAR_PYTHON_ARCHIVE):
        if (folder / archive).is_file():
            return [folder / archive]
    raise InputError(
        f"{folder} holds neither {CIFAR_ARCHIVE} nor {CIFAR_PYTHON_ARCHIVE}, nor all of "
        f"{', '.join(CIFAR_BATCHES)} (plain or .bin). {OFFLINE_HINT}"
    )


def read_cifar(files: list[Path]) -> Images:
    *train_batches, test = _read_cifar_archive(files[0]) if len(files) == 1 else _read_cifar_batches(files)
    train = np.concatenate(train_batches)
    return Images(
        train=train[:, 1:].reshape(-1, *_CIFAR_IMAGE),
        train_labels=train[:, 0],
        test=test[:, 1:].reshape(-1, *_CIFAR_IMAGE),
        test_labels=test[:, 0],
    )


def _read_cifar_batches(files: list[Path]) -> list[np.ndarray]:
    batches = []
    size = 0
    for path in files:
        with _reading(path):
            size += path.stat().st_size
            _require_room(size, path)
            batches.append(_cifar_records(path.read_bytes(), path.name, path))
    return batches


def _read_cifar_archive(path: Path) -> list[np.ndarray]:
    batches = {}
    size = 0
    with _reading(path), tarfile.open(path) as archive:
        for member in archive:
            name = Path(member.name).name
            if name in CIFAR_FILES + CIFAR_BATCHES and (stream := archive.extractfile(member)):
                size += member.size
                _require_room(size, path)
                batches[name.removesuffix(".bin")] = _cifar_records(stream.read(), name, path)
        return [batches[name] for name in CIFAR_BATCHES]


def _cifar_records(content: bytes, name: str, path: Path) -> np.ndarray:
    if name in CIFAR_BATCHES:
        batch = unpickle(io.BytesIO(content))
        records = np.column_stack([np.array(batch[b"labels"], np.uint8), batch[b"data"]])
        content = records.astype(np.uint8, casting="no").tobytes()
    if not content or len(content) % _CIFAR_RECORD:
        raise ValueError(f"its length is not a whole number of {_CIFAR_RECORD:,}-byte records")
    records = np.frombuffer(content, np.uint8).reshape(-1, _CIFAR_RECORD)
    _check_labels(records[:, 0], len(records), path)
    return records


def _require_room(pixels: int, path: Path) -> None:
    fix = f"If the file is damaged, fetch it again. {OFFLINE_HINT}"
    require_memory(pixels * _BYTES_A_PIXEL, f"Reading {path}", fix)


def _check_labels(labels: np.ndarray, images: int, path: Path) -> None:
    if len(labels) != images:
        raise InputError(f"{path} holds {len(labels):,} labels for {images:,} images.")
    if labels.max() > 9:
        raise InputError(f"{path} holds the label {labels.max()}, but the classes are 0 to 9.")


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (
        OSError,
        EOFError,
        ValueError,
        KeyError,
        TypeError,
        OverflowError,
        zlib.error,
        tarfile.TarError,
    ) as error:
        raise InputError(
            f"{path} is damaged or unreadable: {error}. Fetch it again. {OFFLINE_HINT}"
        ) from error
