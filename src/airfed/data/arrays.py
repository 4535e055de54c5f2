"""The user's data as arrays, a `.npz` file or a PyTorch `Dataset`."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field, PrivateAttr

from airfed.core.component import Component, InputPath, Surroundings
from airfed.core.streams import Streams, seeded
from airfed.data.dataset import Dataset, Devices, Shares, TestShare, strata
from airfed.data.npz_files import read_npz
from airfed.data.partitions import PARTITIONS, Iid, Partition, deal
from airfed.data.samples import as_dataset
from airfed.plugins.building import Draft, call
from airfed.plugins.plugin import Plugin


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
            self._loaded[key] = as_dataset(self.read(), self.task, self.test_share)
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
        return read_npz(self.path)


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
        fields: dict[str, Any] = vars(made._maker) | {"target": made}
        fields["former_name"] = replace(made._maker.former_name, is_sound=True)
        return cls(**fields)

    def identity(self) -> dict[str, Any]:
        return self.target.identity() | {"kind": self.kind}

    def model_dump(self, **options: Any) -> dict[str, Any]:
        return {key: value for key, value in super().model_dump(**options).items() if key != "source"}

    @property
    def unseen(self) -> None:
        return None
