"""From the containers in which people hold their samples to a checked data set."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from airfed.core.digests import digest_of
from airfed.core.errors import SettingError
from airfed.core.memory import require_memory
from airfed.core.streams import seeded
from airfed.data.dataset import Dataset, Samples, hold_out
from airfed.plugins.blame import blaming

MAX_VALUES = 2**30
MAX_CLASSES = 100_000
FEWER_SAMPLES = "Use fewer or smaller samples."

_LAYOUTS = (("x_train", "y_train", "x_test", "y_test"), ("x_train", "y_train"), ("x", "y"))
_MOST_AXES = 64
"""As in NumPy."""
_BYTES_A_SAMPLE = 48
"""The target, its copies, and the indices of the split."""
_BYTES_AN_ITEM = 300
"""What NumPy takes for the two small arrays of a PyTorch data set's item, beside their values."""


@runtime_checkable
class _Array(Protocol):
    """An array of NumPy, PyTorch, pandas or any other library."""

    shape: tuple[int, ...]


@runtime_checkable
class _Indexed(Protocol):
    def __getitem__(self, index: int) -> Any: ...


@dataclass(frozen=True)
class _Pair:
    """Samples in the containers that the user gave."""

    inputs: Any
    targets: Any


def as_dataset(given: Any, task: str | None, test_share: float | None) -> Dataset:
    given_train, given_test = _train_and_test(given)
    if given_test is not None and test_share is not None:
        raise SettingError(
            "data.test_share", "has no effect, since the data come with a test set. Remove it."
        )
    train_pair = _pair(given_train, "training")
    raw_train = _checked(train_pair, "training")
    classify = _is_classification(raw_train.targets, task)
    if given_test is None:
        held = hold_out(np.zeros(len(raw_train), int), test_share, classify=classify)
        raw_train, raw_test = raw_train.divide(held)
    else:
        test_pair = _pair(given_test, "test")
        raw_test = _checked(test_pair, "test")
        _require_same_columns(train_pair, test_pair)
        _require_same_form(raw_train, raw_test)
    classes = _count_classes(raw_train, raw_test) if classify else 0
    train = _converted(raw_train, classify)
    test = _converted(raw_test, classify)
    digest = digest_of(train.inputs, train.targets, test.inputs, test.targets)
    return Dataset(train, test, classes, digest, scaled_bytes=_become_fractions(raw_train.inputs))


def keys_in_order(keys: Collection[Any]) -> list[Any]:
    """Return the keys of the training inputs and targets, and then of any test inputs and targets."""
    by_name = _by_lower_case(keys)
    for layout in _LAYOUTS:
        if by_name.keys() == set(layout):
            return [by_name[name] for name in layout]
    held = ", ".join(map(str, keys))
    raise SettingError("data", f"holds {held}, but needs x_train, y_train, x_test and y_test, or x and y.")


def _by_lower_case(keys: Collection[Any]) -> dict[str, Any]:
    by_name: dict[str, Any] = {}
    for key in keys:
        name = str(key).lower()
        if name in by_name:
            raise SettingError(
                "data", f'holds both "{by_name[name]}" and "{key}", which count as one name. Remove one.'
            )
        by_name[name] = key
    return by_name


def _train_and_test(given: Any) -> tuple[Any, Any]:
    if isinstance(given, Mapping):
        keys = _by_lower_case(given)
        if "train" in keys:
            return given[keys["train"]], given[keys["test"]] if "test" in keys else None
        given = [given[key] for key in keys_in_order(given)]
    if not isinstance(given, tuple | list):
        return given, None
    if len(given) == 4:
        return given[:2], given[2:]
    if len(given) == 2 and not isinstance(given[0], _Array):
        return given[0], given[1]
    return given, None


def _pair(part: Any, name: str) -> _Pair:
    if isinstance(part, _Indexed) and not isinstance(part, (tuple, list, str, _Array)):
        return _read_items(part)
    if isinstance(part, tuple | list) and len(part) == 2:
        return _Pair(*part)
    raise SettingError("data", f"must give its {name} samples as (inputs, targets), or as a PyTorch Dataset.")


def _read_items(source: Any) -> _Pair:
    """Read a PyTorch data set."""
    from torch.utils.data import IterableDataset

    inputs: list[np.ndarray] = []
    targets: list[np.ndarray] = []
    with blaming(type(source).__name__), seeded(0):
        streamed = isinstance(source, IterableDataset)
        items = source if streamed else (source[index] for index in range(len(source)))
        for item in items:
            if not (isinstance(item, tuple | list) and len(item) == 2):
                raise SettingError("data", "must be a Dataset whose items are pairs (input, target).")
            item_input, item_target = item
            # Copies, since a data set may fill the same buffer for each item.
            inputs.append(np.asarray(item_input).copy())
            targets.append(np.asarray(item_target).copy())
            if streamed:
                _require_room_for_items(len(inputs), inputs[0], targets[0])
            elif len(inputs) == 1:
                _require_room_for_items(len(source), inputs[0], targets[0])
        return _Pair(np.array(inputs), np.array(targets))


def _require_room_for_items(count: int, first_input: np.ndarray, first_target: np.ndarray) -> None:
    shape = (count, *first_input.shape)
    check_size(shape)
    # The items are held one by one, and then stacked.
    as_items = count * (2 * (first_input.nbytes + first_target.nbytes) + _BYTES_AN_ITEM)
    needed = as_items + bytes_to_convert(shape, first_input.dtype)
    require_memory(needed, f"Reading {count:,} items of the Dataset", FEWER_SAMPLES)


def check_size(shape: tuple[int, ...]) -> None:
    values = math.prod(shape)
    if values > MAX_VALUES:
        raise SettingError("data", f"has {values:,} values, past the limit of {MAX_VALUES:,}.")


def bytes_to_convert(shape: tuple[int, ...], dtype: np.dtype) -> int:
    """Return the memory that it takes to make a data set of inputs that are at hand."""
    # One copy for the split into training and test set, and one in the type that is trained on.
    bytes_a_value = dtype.itemsize + _trained_type(dtype).itemsize
    samples = shape[0] if shape else 1
    return math.prod(shape) * bytes_a_value + samples * _BYTES_A_SAMPLE


def _as_array(given: Any) -> np.ndarray:
    """Refuse by size first, since a range or an array on disk takes its memory only when it is read."""
    shape = _shape(given)
    check_size(shape)
    if np.ma.is_masked(given):
        raise SettingError("data", "has masked values. Fill them in, or leave their samples out.")
    if not isinstance(given, np.ndarray):
        # Its type is known only once it is read, and Python's numbers become the widest.
        values = math.prod(shape)
        require_memory(values * np.dtype(float).itemsize, f"An array of {values:,} values", FEWER_SAMPLES)
    return np.asarray(given)


def _shape(given: Any) -> tuple[int, ...]:
    """Return the shape that `given` would have as an array, from the first entry of each list."""
    lengths: list[int] = []
    while isinstance(given, list | tuple | range) and given and len(lengths) < _MOST_AXES:
        # Python cannot tell the length of a very long range.
        lengths.append(len(given[: MAX_VALUES + 1] if isinstance(given, range) else given))
        given = given[0]
    return (*lengths, *given.shape) if isinstance(given, _Array) else tuple(lengths)


def _checked(pair: _Pair, name: str) -> Samples:
    """Return the samples as arrays of the right shapes, still in the user's types."""
    inputs = _as_array(pair.inputs)
    targets = _as_array(pair.targets)
    if targets.shape[1:] == (1,):
        targets = targets[:, 0]
    if targets.ndim != 1 or inputs.ndim < 1 or not 0 < len(inputs) == len(targets):
        raise SettingError(
            "data",
            f"has {name} inputs of shape {inputs.shape} and targets of shape {targets.shape}. Each sample "
            "needs one target, which for a class is its number and not a one-hot row.",
        )
    require_memory(
        bytes_to_convert(inputs.shape, inputs.dtype),
        f"The {name} inputs of shape {inputs.shape}",
        FEWER_SAMPLES,
    )
    for array in (inputs, targets):
        if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
            raise SettingError("data", f"has {name} values that are not finite real numbers ({array.dtype}).")
    if inputs.dtype.kind == "u" and int(inputs.max(initial=0)) > np.iinfo(np.int64).max:
        raise SettingError("data", f"has {name} inputs that int64 cannot hold. Give them as floats.")
    return Samples(inputs[:, None] if inputs.ndim == 1 else inputs, targets)


def _require_same_columns(train: _Pair, test: _Pair) -> None:
    """An array keeps only the positions of a data frame's columns, and not their names."""
    import pandas as pd

    if not (isinstance(train.inputs, pd.DataFrame) and isinstance(test.inputs, pd.DataFrame)):
        return
    train_columns = list(train.inputs.columns)
    for position, name in enumerate(test.inputs.columns):
        if name in train_columns and train_columns[position : position + 1] != [name]:
            raise SettingError(
                "data",
                f'has the column "{name}" in different places to train and to test. Give the test inputs '
                "as x_test[x_train.columns].",
            )


def _require_same_form(train: Samples, test: Samples) -> None:
    shape = train.inputs.shape[1:]
    if test.inputs.shape[1:] != shape:
        raise SettingError("data", f"has inputs of shape {shape} to train, but not to test.")
    if (train.inputs.dtype == np.uint8) != (test.inputs.dtype == np.uint8):
        raise SettingError(
            "data",
            f"has inputs of type {train.inputs.dtype} to train and {test.inputs.dtype} to test, of which "
            "only uint8 would be divided by 255. Give both the same type.",
        )


def _are_whole(targets: np.ndarray) -> bool:
    return bool((targets % 1 == 0).all())


def _is_classification(targets: np.ndarray, task: str | None) -> bool:
    if task is not None:
        return task == "classification"
    if targets.dtype.kind != "f":
        return True
    if _are_whole(targets):
        raise SettingError(
            "data.task",
            'must be "classification" or "regression": the targets are floats, but all are whole.',
        )
    return False


def _count_classes(train: Samples, test: Samples) -> int:
    labels = np.concatenate([train.targets, test.targets])
    if not (len(test) and _are_whole(labels) and labels.min() >= 0 and int(labels.max()) < MAX_CLASSES):
        raise SettingError(
            "data",
            f"needs test samples, and classes numbered from 0 to at most {MAX_CLASSES - 1:,}, to classify. "
            'Or write task = "regression".',
        )
    return int(labels.max()) + 1


def _trained_type(dtype: np.dtype) -> np.dtype:
    """PyTorch takes only some types, in the machine's byte order."""
    if dtype == np.uint8:
        return np.dtype(np.float32)
    if dtype.kind != "f":
        return np.dtype(np.int64)
    return np.dtype(np.float64 if dtype.itemsize > 4 else np.float32)


def _converted(raw: Samples, classify: bool) -> Samples:
    """Return a copy in the types that are trained on. Bytes are pixels, and are scaled to run from 0 to 1."""
    inputs = np.array(raw.inputs, _trained_type(raw.inputs.dtype), order="C")
    if raw.inputs.dtype == np.uint8:
        inputs /= np.float32(255)
    return Samples(inputs, raw.targets.astype(np.int64 if classify else float))


def _become_fractions(inputs: np.ndarray) -> bool:
    """Black and white become 0 and 1, which are still whole numbers."""
    return bool(inputs.dtype == np.uint8 and (inputs % 255).any())
