"""From the parts that the user gave to checked arrays of one form."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Int

from airfed.core.errors import SettingError
from airfed.data.dataset import Samples
from airfed.data.names import AlikeNames, number_names
from airfed.data.parts import Part, parts_of
from airfed.data.values import as_array, is_instance, require_room, shape_of


@dataclass(frozen=True)
class Rows:
    """All of the user's samples, in their order and their types, before any are held out."""

    samples: Samples
    tested: int
    """So many at the end are the user's own test set."""
    owners: Int[np.ndarray, " row"] | None
    """The client of each of the others, if the data come split."""
    class_names: Sequence[str] = ()
    """If the targets came as names."""
    feature_names: Sequence[Any] = ()
    input_names: tuple[str, ...] = ()
    test_owners: Int[np.ndarray, " row"] | None = None
    """The client of each row of the user's own test set, if all have one."""

    def name_of(self, label: int) -> str:
        return self.class_names[label][:40] if self.class_names else str(label)

    @property
    def clients(self) -> Int[np.ndarray, " row"]:
        """As `owners`, where data that are not split count as one client."""
        return np.zeros(len(self.samples), np.int64) if self.owners is None else self.owners


def rows_of(given: Any, task: str | None, alike: AlikeNames) -> Rows:
    found = parts_of(given)
    # A client may have kept nothing back for testing.
    test = [part for part in found.test if shape_of(part.targets)[:1] != (0,)] or found.test
    parts = [*found.train, *test]
    require_room((sum(math.prod(shape_of(part.inputs)) for part in parts) // 8, 8), 1)
    checked = [_checked(part, task) for part in parts]
    _require_same_form(parts, checked)
    sizes = [len(samples) for samples in checked]
    inputs = checked[0].inputs
    if len(parts) > 1:
        require_room((sum(sizes), *inputs.shape[1:]), inputs.itemsize)
        inputs = np.concatenate([samples.inputs for samples in checked])
    targets = np.concatenate([samples.targets for samples in checked])
    part_of_row = np.repeat(np.arange(len(parts)), sizes)
    names: list[str] = []
    if targets.dtype.kind == "U":
        targets, names = number_names(targets, alike, lambda row: parts[part_of_row[row]].name)
    trained = sum(sizes[: len(found.train)])
    owners = part_of_row[:trained] if found.by_client else None
    numbers = {part.client: number for number, part in enumerate(found.train)}
    test_owners = None
    if found.by_client and test and all(part.client in numbers for part in test):
        test_owners = np.repeat([numbers[part.client] for part in test], sizes[len(found.train) :])
    return Rows(
        Samples(inputs, targets),
        tested=len(targets) - trained,
        owners=owners,
        class_names=names,
        feature_names=_columns(parts[0].inputs) or (),
        input_names=parts[0].input_names,
        test_owners=test_owners,
    )


def _checked(part: Part, task: str | None) -> Samples:
    _require_same_index(part)
    inputs = as_array(part.inputs, f"inputs in {part.name}")
    targets = _one_a_sample(as_array(part.targets, f"targets in {part.name}"), task)
    if inputs.ndim and not inputs.size:
        raise SettingError("data", f"has no samples in {part.name}, or samples without values.")
    if targets.ndim != 1 or inputs.ndim < 1 or len(inputs) != len(targets):
        raise SettingError(
            "data",
            f"has inputs of shape {inputs.shape} and targets of shape {targets.shape} in {part.name}. The "
            "first axis counts the samples. Each needs one target: a number, a name or a one-hot row.",
        )
    _require_numbers(inputs, f"inputs in {part.name}")
    if targets.dtype.kind == "S":
        targets = np.char.decode(targets, errors="backslashreplace")
    if targets.dtype.kind != "U":
        _require_numbers(targets, f"targets in {part.name}")
    return Samples(inputs[:, None] if inputs.ndim == 1 else inputs, targets)


def _one_a_sample(targets: np.ndarray, task: str | None) -> np.ndarray:
    """Turn a column into a vector, and one-hot rows into their classes. Other shapes stay."""
    if targets.shape[1:] == (1,):
        return targets[:, 0]
    if targets.ndim == 2 and targets.size and targets.dtype.kind in "biuf" and task != "regression":
        is_set = targets == 1
        if (is_set | (targets == 0)).all() and (is_set.sum(axis=1) == 1).all():
            return is_set.argmax(axis=1)
    return targets


def _require_numbers(array: np.ndarray, name: str) -> None:
    if array.dtype.kind == "u" and int(array.max()) > np.iinfo(np.int64).max:
        raise SettingError("data", f"has {name} that int64 cannot hold. Give them as floats.")
    if array.dtype.kind in "biuf":
        if np.isfinite(array).all():
            return
        sample = np.argwhere(~np.isfinite(array))[0, 0]
        cause = f"Sample {sample:,} holds a NaN or an infinity. Fill it in, or leave it out."
    elif array.dtype.kind == "c":
        cause = "They are complex. Give the real and the imaginary parts side by side."
    elif array.dtype.kind in "SU":
        cause = "Some are text. Turn them into numbers, such as the codes of their characters or words."
    else:
        cause = f"They are of type {array.dtype}, as when values are missing or of mixed kinds."
    raise SettingError("data", f"has {name} that are not finite real numbers. {cause}")


def _require_same_index(part: Part) -> None:
    are_indexed = all(
        is_instance(half, "pandas", "DataFrame", "Series") for half in (part.inputs, part.targets)
    )
    if are_indexed and not part.inputs.index.equals(part.targets.index):
        raise SettingError(
            "data",
            f"has inputs and targets whose pandas index differs in {part.name}. To pair them by the index, "
            "give y.loc[x.index]. To pair them by position, give y.to_numpy().",
        )


def _require_same_form(parts: Sequence[Part], checked: Sequence[Samples]) -> None:
    """An array keeps no names, so its columns and classes must mean the same in every part."""
    first_seen: dict[str, tuple[str, Any]] = {}
    for part, samples in zip(parts, checked, strict=True):
        form = {
            "the columns": _columns(part.inputs),
            "the inputs": part.input_names or "without names",
            "inputs of shape": samples.inputs.shape[1:],
            "inputs of type": "uint8 (divided by 255)"
            if samples.inputs.dtype == np.uint8
            else "other than uint8",
            "targets as": "names" if samples.targets.dtype.kind == "U" else "numbers",
            "the classes": _class_names(part),
        }
        for aspect, value in form.items():
            if value is None:
                continue
            name, first = first_seen.setdefault(aspect, (part.name, value))
            if value != first:
                raise SettingError(
                    "data",
                    f"has {aspect} {str(first)[:200]} in {name}, but {str(value)[:200]} in {part.name}. "
                    "Prepare all samples alike, best before you split them.",
                )


def _columns(given: Any) -> tuple[Any, ...] | None:
    return tuple(given.columns) if is_instance(given, "pandas", "DataFrame") else None


def _class_names(part: Part) -> tuple[Any, ...] | None:
    """The columns of one-hot rows name their classes. A client with one class has one column of ones."""
    columns = _columns(part.targets)
    if columns and (len(columns) > 1 or part.targets.eq(1).all(axis=None)):
        return columns
    return part.class_names
