"""The user's data as arrays, a `.npz` file or a PyTorch `Dataset`."""

import inspect
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PrivateAttr

from airfed.core.component import Component, InputPath, Surroundings
from airfed.core.digests import digest_of
from airfed.core.errors import SettingError
from airfed.core.streams import Streams, seeded
from airfed.data.dataset import Dataset, Devices, Samples, Shares, TestShare, hold_out, strata
from airfed.data.partitions import PARTITIONS, Iid, Partition, deal
from airfed.plugins.blame import blaming
from airfed.plugins.building import Draft, call
from airfed.plugins.plugin import Plugin

MAX_VALUES = 2**30
_KEYS = (("x_train", "y_train"), ("x_test", "y_test"))


class _InMemory(Component):
    kind: str = ""
    devices: Devices = 20
    partition: Annotated[Partition, PARTITIONS] = Iid()
    task: Literal["regression", "classification"] | None = None
    """By default, targets of an integer type are classes."""
    test_share: TestShare = None
    """Samples held out if there is no test set. By default 0.2 to classify, and else none."""

    _loaded: dict[Any, Dataset] = PrivateAttr(default_factory=dict)

    def model_post_init(self, context: Any) -> None:
        self._loaded = Surroundings.of(context).datasets

    def origin(self) -> Any:
        """Return a key that is equal for equal samples."""
        raise NotImplementedError

    def read(self) -> Any:
        raise NotImplementedError

    def load(self) -> Dataset:
        key = self.origin(), self.task, self.test_share
        if key not in self._loaded:
            self._loaded[key] = _dataset(*_parts(self.read()), self.task, self.test_share)
        return self._loaded[key]

    def split(self, dataset: Dataset, streams: Streams) -> Shares:
        return deal(self.partition, strata(dataset), self.devices, streams)


class Arrays(_InMemory):
    """Your samples from Python: `train` and `test` are pairs (inputs, targets), or PyTorch data sets."""

    kind: Literal["arrays"] = "arrays"
    train: Any = Field(exclude=True, repr=False)
    test: Any = Field(None, exclude=True, repr=False)

    def is_default(self, name: str) -> bool:
        # The samples count by their digest.
        return name in ("train", "test") or super().is_default(name)

    def origin(self) -> Any:
        return id(self.train), id(self.test)

    def read(self) -> Any:
        return {"train": self.train, "test": self.test}


class Npz(_InMemory):
    """Your `.npz` file, with the arrays x_train, y_train, x_test and y_test, or just x and y."""

    kind: Literal["npz"] = "npz"
    path: InputPath

    def origin(self) -> Any:
        return self.path

    def read(self) -> Any:
        try:
            with zipfile.ZipFile(self.path) as archive:
                size = sum(entry.file_size for entry in archive.infolist())
            _check_size(size // 8)
            with np.load(self.path) as file:
                return dict(file)
        except SettingError:
            raise
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise SettingError(
                "data.path", f'= "{self.path}" is not a whole .npz file of plain arrays: {error}.'
            ) from error


class _Made(_InMemory):
    _maker: Plugin

    def origin(self) -> Any:
        return self._maker

    def read(self) -> Any:
        maker = self._maker
        if not callable(maker.target):
            return maker.target
        with seeded(0):
            return call(maker.kind, maker.target, maker.settings, maker.folder)


class UserData(Plugin):
    """The user's function or `Dataset`. Its samples count by their content, so its code names no run."""

    @classmethod
    def make(cls, kind: Any, table: Mapping[str, Any], surroundings: Surroundings) -> "UserData":
        """The function gets the keys about the split only if it asks for them."""
        shared = {key: value for key, value in table.items() if key in _InMemory.model_fields}
        draft = Draft(kind, {key: table[key] for key in table if key not in shared}, surroundings)
        made = _Made.model_validate(shared, context=surroundings)
        if callable(draft.given):
            asked = shared.keys() & inspect.signature(draft.given).parameters.keys()
            draft.settings |= {key: shared[key] for key in sorted(asked)}
            draft.check_settings()
        made._maker = draft.finish(Plugin, draft.given)
        former_name = replace(made._maker.former_name, is_sound=True)
        return cls(**vars(made._maker) | {"target": made, "former_name": former_name})

    def identity(self) -> dict[str, Any]:
        return self.target.identity() | {"kind": self.kind}

    def model_dump(self, **options: Any) -> dict[str, Any]:
        return {key: value for key, value in super().model_dump(**options).items() if key != "source"}

    @property
    def unseen(self) -> None:
        return None


def _parts(given: Any) -> tuple[Any, Any]:
    """Return the training and the test part of any of the shapes in which people hold them."""
    if isinstance(given, Mapping):
        named = {key.lower(): value for key, value in given.items()}
        if "train" in named:
            return named["train"], named.get("test")
        for keys in (_KEYS, _KEYS[:1], (("x", "y"),)):
            if named.keys() == {key for pair in keys for key in pair}:
                return _parts([named[key] for pair in keys for key in pair])
        raise SettingError(
            "data", f"holds {', '.join(given)}, but needs x_train, y_train, x_test and y_test, or x and y."
        )
    if not isinstance(given, tuple | list):
        return given, None
    if len(given) == 4:
        return given[:2], given[2:]
    return (given[0], given[1]) if len(given) == 2 and not hasattr(given[0], "shape") else (given, None)


def _arrays(part: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    if hasattr(part, "__getitem__") and not (isinstance(part, tuple | list | str) or hasattr(part, "shape")):
        part = _read_dataset(part)
    if not (isinstance(part, tuple | list) and len(part) == 2):
        raise SettingError(
            "data", f"must give its {name} samples as (inputs, targets), or as a PyTorch Dataset."
        )
    inputs, targets = map(np.asarray, part)
    targets = targets[:, 0] if targets.shape[1:] == (1,) else targets
    if targets.ndim != 1 or inputs.ndim < 1 or not 0 < len(inputs) == len(targets):
        raise SettingError(
            "data",
            f"has {name} inputs of shape {inputs.shape} and targets of shape {targets.shape}. Each sample "
            "needs one target, which for a class is its number and not a one-hot row.",
        )
    _check_size(inputs.size)
    for array in (inputs, targets):
        if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
            raise SettingError("data", f"has {name} values that are not finite real numbers ({array.dtype}).")
    if inputs.dtype == np.uint8:
        inputs = inputs / np.float32(255)
    # PyTorch takes only some types, in the machine's byte order.
    native = np.int64 if inputs.dtype.kind != "f" else np.float64 if inputs.itemsize > 4 else np.float32
    return np.array(inputs[:, None] if inputs.ndim == 1 else inputs, native, order="C"), targets


def _read_dataset(source: Any) -> tuple[np.ndarray, np.ndarray]:
    from torch.utils.data import IterableDataset

    inputs, targets = [], []
    with blaming(type(source).__name__), seeded(0):
        streamed = isinstance(source, IterableDataset)
        for sample in source if streamed else (source[index] for index in range(len(source))):
            if not (isinstance(sample, tuple | list) and len(sample) == 2):
                raise SettingError("data", "must be a Dataset whose items are pairs (input, target).")
            inputs.append(np.asarray(sample[0]))
            targets.append(np.asarray(sample[1]))
            _check_size(inputs[0].size * (len(inputs) if streamed else len(source)))
        return np.array(inputs), np.array(targets)


def _check_size(values: int) -> None:
    if values > MAX_VALUES:
        raise SettingError("data", f"has {values:,} values, past the limit of {MAX_VALUES:,}.")


def _dataset(train: Any, test: Any, task: str | None, test_share: float | None) -> Dataset:
    inputs, targets = _arrays(train, "training")
    whole = bool((targets % 1 == 0).all())
    if task is None and whole and targets.dtype.kind == "f":
        raise SettingError(
            "data.task",
            'must be "classification" or "regression": the targets are floats, but all are whole.',
        )
    classify = task == "classification" or (task is None and whole)
    if test is None:
        held = hold_out(np.zeros(len(targets), int), test_share, classify=classify)
        parts = [(inputs[~held], targets[~held]), (inputs[held], targets[held])]
    elif test_share is not None:
        raise SettingError(
            "data.test_share", "has no effect, since the data come with a test set. Remove it."
        )
    else:
        parts = [(inputs, targets), _arrays(test, "test")]
    if parts[1][0].shape[1:] != inputs.shape[1:]:
        raise SettingError("data", f"has inputs of shape {inputs.shape[1:]} to train, but not to test.")
    labels = np.concatenate([targets for _, targets in parts])
    if classify and not (
        len(parts[1][1]) and (labels % 1 == 0).all() and 0 <= labels.min() <= labels.max() < 1e5
    ):
        raise SettingError(
            "data",
            'needs test samples, and classes numbered from 0, to classify. Or write task = "regression".',
        )
    samples = [Samples(x, y.astype(np.int64 if classify else float)) for x, y in parts]
    digest = digest_of(*(array for one in samples for array in (one.inputs, one.targets)))
    return Dataset(samples[0], samples[1], int(labels.max()) + 1 if classify else 0, digest)
