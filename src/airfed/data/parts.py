"""The forms in which samples are given, distinguished by type and key.

A tuple is a pair: (inputs, targets) or (train, test). A list holds items or clients. A dictionary says by its
keys what it holds. Whatever fits two forms is refused.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from airfed.core.errors import SettingError
from airfed.data.dataset import MAX_DEVICES
from airfed.data.names import in_natural_order
from airfed.data.values import (
    TARGET_KEYS,
    as_array,
    inputs_and_targets,
    is_instance,
    read_items,
    shape_of,
    stacked,
)

VALIDATION = {"val", "valid", "validation", "dev"}

_SET = "(train|test|val|valid|validation)"
_ARRAY = "(?:x|y|images|data|labels)"
_ARRAY_OF_A_SET = re.compile(f"{_ARRAY}_{_SET}|{_SET}_{_ARRAY}")
_NAME_OF_A_SET = re.compile(r"train|test|(?<![a-z])(e?val|valid|validation|dev)(set|data|loader)?(?![a-z])")
_AS_CLIENTS = 'If they are clients, give {"clients": [...]}.'


@dataclass(frozen=True)
class Part:
    """The samples of a set or of one client, in the containers that the user gave."""

    name: str
    inputs: Any
    targets: Any
    input_names: tuple[str, ...] = ()
    class_names: tuple[Any, ...] | None = None
    """What the targets' numbers stand for, if their container says so."""
    client: Any = None
    """The key that its client has in the training and the test set."""


@dataclass(frozen=True)
class DataParts:
    train: list[Part]
    """One part, or one for each client."""
    test: list[Part]
    by_client: bool


def parts_of(given: Any) -> DataParts:
    if isinstance(given, list) and len(given) in (2, 3) and all(map(_is_set, given)):
        raise SettingError(
            "data",
            f"is a list of {len(given)} sets of samples. {_AS_CLIENTS} If they are for training and "
            'testing, give {"train": ..., "test": ...}.',
        )
    train, test = _train_and_test(given)
    if test is None:
        return _parts_in(train, "the training set")
    if isinstance(train, Mapping) and _named_sets(train)[1] is not None:
        raise SettingError("data", "has a test set, and another inside its training set. Remove one.")
    parts = _parts_in(train, "the training set")
    tested = _parts_in(test, "the test set")
    if parts.test or tested.test:
        raise SettingError("data", "has a test set, and its clients have test sets too. Remove one.")
    return DataParts(parts.train, tested.train, parts.by_client)


def _train_and_test(given: Any) -> tuple[Any, Any]:
    """The test set is None if there is none."""
    if isinstance(given, Mapping):
        return _named_sets(given)
    given = _as_tuple(given)
    if not isinstance(given, tuple):
        return given, None
    if len(given) == 2 and (given[1] is None or _is_set(given[1])):
        return given
    if len(given) == 4 and not _is_set(given[1]):
        first, second, third = (shape_of(array)[1:] for array in given[:3])
        if first == second != third:
            raise SettingError(
                "data", "needs four arrays as (x_train, y_train, x_test, y_test), unlike train_test_split."
            )
        return given[:2], given[2:]
    return given, None


def _named_sets(given: Mapping[Any, Any]) -> tuple[Any, Any]:
    sets = {str(key).lower(): value for key, value in given.items()}
    matches = [_ARRAY_OF_A_SET.fullmatch(key) for key in sets]
    if not ("train" in sets or any(matches)):
        return given, None
    held = ", ".join(map(str, list(given)[:10]))
    if len(sets) < len(given):
        raise SettingError("data", f"holds {held}, of which two differ only in letter case. Remove one.")
    if all(matches):
        arrays, sets = sets, {}
        for match in filter(None, matches):
            name = match[1] or match[2]
            sets.setdefault(name, {})[match[0].replace(name, "").strip("_")] = arrays[match[0]]
    # Without a test set, the validation set may be meant as one.
    known = {"train", "test", *VALIDATION} if "test" in sets else {"train"}
    is_complete = not all(matches) or all(len(pair) == 2 for pair in sets.values())
    if "train" not in sets or sets.keys() - known or not is_complete:
        raise SettingError(
            "data", f"holds {held}, but takes only train and test, or x_train, y_train, x_test and y_test."
        )
    return sets["train"], sets.get("test")


def _parts_in(given: Any, name: str) -> DataParts:
    clients = _clients_in(given)
    if clients is None:
        return DataParts([_part(given, name)], [], by_client=False)
    if not 0 < len(clients) <= MAX_DEVICES:
        raise SettingError("data", f"has {len(clients):,} clients, but the limits are 1 and {MAX_DEVICES:,}.")
    parts = DataParts([], [], by_client=True)
    for key, client in in_natural_order(clients).items():
        train, test = _train_and_test(client)
        parts.train.append(replace(_part(train, f'client "{key}" of {name}'), client=key))
        if test is not None:
            parts.test.append(replace(_part(test, f'the test set of client "{key}"'), client=key))
    return parts


def _clients_in(given: Any) -> Mapping[Any, Any] | None:
    """Return each client's samples under its name, or None if `given` is one set."""
    if isinstance(given, list) and given and all(map(_is_set, given)):
        if all(map(_may_be_one_item, given)):
            raise SettingError(
                "data",
                f"is a list of {len(given):,} pairs that may be clients or single samples. {_AS_CLIENTS} If "
                "they are samples, give a tuple of two arrays (inputs, targets).",
            )
        return dict(enumerate(given))
    if not isinstance(given, Mapping) or _names_targets(given):
        return None
    if list(given) == ["clients"] and isinstance(clients := given["clients"], Mapping | list | tuple):
        return clients if isinstance(clients, Mapping) else dict(enumerate(clients))
    for key, client in given.items():
        if key == "clients" or _NAME_OF_A_SET.search(str(key).lower()) or not _is_set(client):
            raise SettingError(
                "data",
                f'holds "{key}", but needs train and test, or x and y, or a set of samples for each client. '
                + _AS_CLIENTS,
            )
    return given


def _part(given: Any, name: str) -> Part:
    given = _as_tuple(given)
    if isinstance(given, Mapping) or (isinstance(given, tuple) and len(given) == 2):
        inputs, targets = inputs_and_targets(given)
        inputs, input_names = stacked(inputs, name, axis=1)
        return Part(name, inputs, targets, input_names)
    if _is_dataset(given) or (isinstance(given, list) and all(map(_is_item, given))):
        # Hugging Face keeps the names of the classes in `features`.
        features = getattr(given, "features", None)
        target = inputs_and_targets(features)[1] if isinstance(features, Mapping) else None
        return Part(name, *read_items(given, name), tuple(getattr(target, "names", ())) or None)
    raise SettingError(
        "data",
        f"has a {type(given).__name__} that cannot be read as {name}. Give a tuple (inputs, targets), a "
        "Dataset, a DataLoader, or a list of pairs (input, target). Give clients as a list of these.",
    )


def _as_tuple(given: Any) -> Any:
    """An array is neither an item nor a client, so a list of arrays can only stand for a tuple."""
    if isinstance(given, list) and all(getattr(one, "shape", ()) and not _is_set(one) for one in given):
        return tuple(given)
    return given


def _is_set(given: Any) -> bool:
    """Tell samples from an array of inputs or of targets, and from a single item."""
    if isinstance(given, list):
        return bool(given) and (_is_set(given[0]) or _is_item(given[0], bare_numbers=False))
    is_pair = isinstance(given, tuple) and len(given) in (2, 4) and not _is_scalar(given[1])
    return is_pair or _is_dataset(given) or (isinstance(given, Mapping) and not _is_item(given))


def _is_item(given: Any, *, bare_numbers: bool = True) -> bool:
    """An item has a single target. Two bare numbers may also be a row of an array."""
    if isinstance(given, Mapping):
        return any(_is_scalar(given[key]) for key in given if str(key).lower() in TARGET_KEYS)
    is_pair = isinstance(given, tuple | list) and len(given) == 2 and _is_scalar(given[1])
    return is_pair and (bare_numbers or not _is_scalar(given[0]))


def _may_be_one_item(given: Any) -> bool:
    """An item whose target is a row, such as [3] or [0, 1, 0], has the types of a client."""
    if not (_names_targets(given) or (isinstance(given, tuple) and not _is_set(given[1]))) or len(given) > 2:
        return False
    inputs, targets = inputs_and_targets(given)
    row = as_array(targets, "targets")
    return len(shape_of(inputs)) < 2 or row.size == 1 or np.count_nonzero(row) == 1


def _names_targets(given: Any) -> bool:
    return isinstance(given, Mapping) and any(str(key).lower() in TARGET_KEYS for key in given)


def _is_scalar(given: Any) -> bool:
    return isinstance(given, int | float | str | bytes) or getattr(given, "shape", None) == ()


def _is_dataset(given: Any) -> bool:
    """Any object that gives items by index is one, as in PyTorch."""
    if is_instance(given, "torch.utils.data", "Dataset", "DataLoader"):
        return True
    if isinstance(given, Sequence | Mapping) or type(given).__module__.startswith("pandas"):
        return False
    if hasattr(given, "shape"):
        return isinstance(getattr(given, "features", None), Mapping)
    return hasattr(given, "__getitem__")
