"""Readers for the official file formats of MNIST and CIFAR-10, and their download."""

import contextlib
import gzip
import math
import os
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from airfed.core.errors import InputError

IDX_FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
CIFAR_ARCHIVE = "cifar-10-binary.tar.gz"
CIFAR_FILES = (*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin")
OFFLINE_HINT = 'The data set "mnist-5k" needs no files.'

Images = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""Training pixels [sample, channel, row, column] and labels, then the same for the test set; all bytes."""


def download(name: str, base_url: str, checksums: Mapping[str, str]) -> Path:
    """Return the cache folder of a data set, after fetching whatever is missing or damaged."""
    import pooch

    folder = Path(os.environ.get("AIRFED_CACHE") or pooch.os_cache("airfed")) / name
    try:
        for file, md5 in checksums.items():
            pooch.retrieve(base_url + file, f"md5:{md5}", fname=file, path=folder)
    except (OSError, ValueError) as error:
        cause = "it is truncated or altered" if type(error) is ValueError else type(error).__name__
        raise InputError(
            f"The download of {base_url}{file} failed ({cause}). Put {', '.join(checksums)} into {folder}, "
            f"or set data.path to a folder that holds the data. {OFFLINE_HINT}"
        ) from error
    return folder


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
    train, train_labels, test, test_labels = map(_read_idx_array, files, ((28, 28), (), (28, 28), ()))
    _check_labels(train_labels, len(train), files[1])
    _check_labels(test_labels, len(test), files[3])
    return train[:, None], train_labels, test[:, None], test_labels


def _read_idx_array(path: Path, item: tuple[int, ...]) -> np.ndarray:
    with _reading(path):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        start = 8 + 4 * len(item)
        magic, count, *shape = np.frombuffer(content[:start], ">u4").tolist()
        if (magic, *shape) != (0x801 + len(item), *item):
            raise ValueError(
                f"its header is not that of {'28×28 images' if item else 'labels'} in IDX format"
            )
        if count == 0 or len(content) - start != count * math.prod(item):
            raise ValueError(f"its length does not match the {count:,} items in its header")
        return np.frombuffer(content, np.uint8, offset=start).reshape(count, *item)


def find_cifar(folder: Path) -> list[Path]:
    """Return the six binary batches, or else the archive that holds them."""
    for place in (folder, folder / "cifar-10-batches-bin"):
        if all((place / name).is_file() for name in CIFAR_FILES):
            return [place / name for name in CIFAR_FILES]
    if (folder / CIFAR_ARCHIVE).is_file():
        return [folder / CIFAR_ARCHIVE]
    raise InputError(
        f"{folder} holds neither {CIFAR_ARCHIVE} nor all of {', '.join(CIFAR_FILES)}. The Python version of "
        f"CIFAR-10 is not read, since loading a pickle runs code. {OFFLINE_HINT}"
    )


def read_cifar(files: list[Path]) -> Images:
    if len(files) == 1:
        with _reading(files[0]), tarfile.open(files[0]) as archive:
            members = {
                Path(member.name).name: stream.read()
                for member in archive
                if (stream := archive.extractfile(member))
            }
            batches = [_cifar_records(members[name], files[0]) for name in CIFAR_FILES]
    else:
        batches = []
        for path in files:
            with _reading(path):
                batches.append(_cifar_records(path.read_bytes(), path))
    train, test = np.concatenate(batches[:-1]), batches[-1]
    return train[:, 1:].reshape(-1, 3, 32, 32), train[:, 0], test[:, 1:].reshape(-1, 3, 32, 32), test[:, 0]


def _cifar_records(content: bytes, path: Path) -> np.ndarray:
    if not content or len(content) % 3073:
        raise ValueError("its length is not a whole number of 3,073-byte records")
    records = np.frombuffer(content, np.uint8).reshape(-1, 3073)
    _check_labels(records[:, 0], len(records), path)
    return records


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
    except (OSError, EOFError, ValueError, KeyError, zlib.error, tarfile.TarError) as error:
        raise InputError(
            f"{path} is damaged or unreadable: {error}. Fetch it again. {OFFLINE_HINT}"
        ) from error
