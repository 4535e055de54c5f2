"""From an array or a data set of any library to NumPy arrays, if they fit in memory."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from airfed.core.errors import SettingError
from airfed.core.memory import require_memory
from airfed.core.streams import seeded
from airfed.plugins.blame import blaming

MAX_VALUES = 2**30
TARGET_KEYS = ("y", "label", "labels", "target", "targets")

_MOST_AXES = 64
_BYTES_A_SAMPLE = 48
"""The target, its copies, and the indices of the split."""


def require_room(shape: Sequence[int], value_bytes: int) -> None:
    values = math.prod(shape)
    if values > MAX_VALUES:
        raise SettingError("data", f"has {values:,} values, past the limit of {MAX_VALUES:,}.")
    # A value is held as it is read, in its set, and in the type that is trained on.
    needed = values * (2 * value_bytes + max(value_bytes, 4)) + math.prod(shape[:1]) * _BYTES_A_SAMPLE
    require_memory(needed, f"Reading {values:,} values", "Use fewer or smaller samples.")


def is_instance(given: object, module: str, *names: str) -> bool:
    """Whoever has such an object has imported its library, which may take seconds."""
    library = sys.modules.get(module)
    return bool(library) and isinstance(given, tuple(getattr(library, name) for name in names))


def shape_of(given: Any) -> tuple[int, ...]:
    """Return the shape that `given` would have as an array, from the first entry of each list."""
    lengths: list[int] = []
    while isinstance(given, Sequence) and not isinstance(given, str | bytes) and len(lengths) < _MOST_AXES:
        # Python cannot tell the length of a very long range.
        lengths.append(len(given[: MAX_VALUES + 1] if isinstance(given, range) else given))
        given = given[0] if lengths[-1] else None
    return (*lengths, *getattr(given, "shape", ()))


def as_array(given: Any, name: str) -> np.ndarray:
    """Refuse by size first, since a range or an array on disk takes its memory only when it is read."""
    require_room(shape_of(given), getattr(getattr(given, "dtype", None), "itemsize", 8))
    array = _in_numpy(given, name)
    # pandas makes objects of columns with several types, and of a column that holds arrays.
    if array.dtype == object and array.ndim:
        require_room(shape_of(array.tolist()), 8)
        return _in_numpy(array.tolist(), name)
    return array


def _in_numpy(given: Any, name: str) -> np.ndarray:
    try:
        return np.asarray(_readable(given, name))
    except SettingError:
        raise
    except (ValueError, RecursionError) as error:
        raise SettingError("data", f"has {name} that differ in shape. Pad, crop or resize them.") from error


def _readable(given: Any, name: str) -> Any:
    """Return the same values in containers that NumPy reads as they are meant."""
    if isinstance(given, Sequence) and not isinstance(given, str | bytes):
        if len(given) and isinstance(given[0], int | float):
            return given
        entries = [_readable(entry, name) for entry in given]
        if len({getattr(entry, "dtype", None) == np.uint8 for entry in entries}) > 1:
            raise SettingError("data", f"has {name} of which only some are uint8. Give all one type.")
        return entries
    if np.ma.is_masked(given):
        raise SettingError("data", f"has masked {name}. Fill them in, or leave their samples out.")
    if is_instance(given, "torch", "Tensor"):
        tensor = given.detach().cpu().to_dense()
        # NumPy has no bfloat16.
        return np.asarray(tensor.float() if tensor.is_floating_point() and tensor.itemsize < 4 else tensor)
    if is_instance(given, "PIL.Image", "Image"):
        # The numbers of these modes are indices into a palette.
        return np.asarray(given.convert({"P": "RGB", "PA": "RGBA"}.get(given.mode, given.mode)))
    return given.toarray() if is_instance(given, "scipy.sparse", "sparray", "spmatrix") else given


def inputs_and_targets(pair: Any) -> tuple[Any, Any]:
    """Return the two halves of a pair or a dictionary. Several inputs stay a dictionary."""
    if isinstance(pair, tuple | list) and len(pair) == 2:
        return pair[0], pair[1]
    if not isinstance(pair, Mapping):
        raise SettingError("data", "has items that are neither pairs (input, target) nor dictionaries.")
    targets = [key for key in pair if str(key).lower() in TARGET_KEYS]
    if len({str(key).lower() for key in pair}) < max(2, len(pair)) or len(targets) != 1:
        raise SettingError(
            "data",
            f"has the entries {', '.join(map(str, pair))}, but needs the inputs, and the targets under the "
            "name y, label or target. For Hugging Face, use select_columns and rename_column.",
        )
    inputs = {key: pair[key] for key in pair if key not in targets}
    return inputs if len(inputs) > 1 else next(iter(inputs.values())), pair[targets[0]]


def stacked(inputs: Any, name: str, axis: int) -> tuple[Any, tuple[str, ...]]:
    """Return a dictionary of inputs as one array, with their names along `axis`. Other inputs have none."""
    if not isinstance(inputs, Mapping):
        return inputs, ()
    arrays = {str(key): as_array(inputs[key], f"{key} in {name}") for key in sorted(inputs, key=str)}
    if len(arrays) == 1:
        return next(iter(arrays.values())), tuple(arrays)
    forms = {(array.shape, array.dtype.kind in "biu", array.dtype.kind == "f") for array in arrays.values()}
    if len(forms) != 1 or any(len(shape) < axis for shape, *_ in forms):
        found = ", ".join(f"{key} {array.shape} of {array.dtype}" for key, array in arrays.items())
        raise SettingError(
            "data",
            f"has the inputs {found} in {name}. Several inputs must have one shape, and be all whole numbers "
            "or all floats. Remove those that the model does not take. For Hugging Face, use select_columns.",
        )
    # Bytes would pass for pixels.
    wide = [array.astype(np.int64) if array.dtype == np.uint8 else array for array in arrays.values()]
    return np.stack(wide, axis), tuple(arrays)


def read_items(source: Any, name: str) -> tuple[list[np.ndarray], list[np.ndarray], tuple[str, ...]]:
    """Return the inputs and the targets of a list, a data set or a loader, and the names of the inputs."""
    input_names: set[tuple[str, ...]] = set()
    inputs: list[np.ndarray] = []
    targets: list[np.ndarray] = []
    if is_instance(source, "torch.utils.data", "DataLoader"):
        source = _samples_of_loader(source)
    with blaming(type(source).__name__), seeded(0):
        is_stream = is_instance(source, "torch.utils.data", "IterableDataset") or not isinstance(
            source, Sized
        )
        count = 0 if is_stream else len(source)
        items: Iterable[Any] = source if is_stream else map(source.__getitem__, range(count))
        for item in items:
            item_input, item_target = inputs_and_targets(item)
            item_input, own_names = stacked(item_input, name, axis=0)
            input_names.add(own_names)
            # Copies, since a data set may fill the same buffer for each item.
            inputs.append(_in_numpy(item_input, f"inputs in {name}").copy())
            targets.append(_in_numpy(item_target, f"targets in {name}").copy())
            if is_stream or len(inputs) == 1:
                require_room((count or len(inputs), *inputs[0].shape), inputs[0].itemsize)
    if len(input_names) > 1:
        raise SettingError("data", f"has items whose inputs differ in their names in {name}.")
    return inputs, targets, min(input_names, default=())


def _samples_of_loader(loader: Any) -> Any:
    """airfed draws its own batches, so only a loader's choice of samples counts."""
    from torch.utils import data

    sampler = loader.sampler
    is_plain = loader.collate_fn is data.default_collate and loader.batch_size is not None
    if is_plain and type(sampler) is data.SubsetRandomSampler:
        return data.Subset(loader.dataset, [int(index) for index in sampler.indices])
    takes_all = isinstance(loader.dataset, data.IterableDataset) or (
        type(sampler) in (data.SequentialSampler, data.RandomSampler) and len(sampler) == len(loader.dataset)
    )
    if is_plain and takes_all:
        return loader.dataset
    raise SettingError(
        "data",
        "has a DataLoader with a sampler or a collate_fn of its own, which would be lost, since airfed draws "
        "its own batches. Give its Dataset, or a Subset of it.",
    )
