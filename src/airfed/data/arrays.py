"""The user's data as arrays, a `.npz` file or a PyTorch `Dataset`."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from airfed.core.component import Component, InputPath, Surroundings
from airfed.core.errors import InputError, RunError, SettingError
from airfed.core.streams import Streams, seeded
from airfed.data.dataset import Dataset, Devices, Shares, TestShare, natural_shares, strata
from airfed.data.npz_files import read_npz
from airfed.data.partitions import PARTITIONS, Iid, Partition, deal
from airfed.data.samples import as_dataset
from airfed.plugins.building import Draft, call
from airfed.plugins.plugin import Plugin


class InMemory(Component):
    kind: str = ""
    devices: Devices = 20
    """The devices that share the training set. Data from Python that come split by client have one each."""
    partition: Annotated[Partition, PARTITIONS] = Iid()
    """How the training set is dealt out. Data from Python that come split by client take none."""
    task: Literal["regression", "classification"] | None = None
    """If it is not given, targets of an integer type, names and one-hot rows are classes."""
    test_share: TestShare = None
    """The share that is held out if there is no test set. If not given, a fifth to classify, else none."""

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
        if dataset.shares is None:
            return deal(self.partition, strata(dataset), self.devices, streams)
        if not isinstance(self.partition, Iid):
            raise SettingError(
                "data.partition",
                "has no effect, since the data come split by client. Remove it, or join their samples.",
            )
        return natural_shares(dataset, self.devices)

    def with_a_device_for_each_client(self) -> Self:
        """Links, traces and reports read `devices`, so it must be right before the run is prepared."""
        if "devices" in self.model_fields_set:
            return self
        try:
            dataset = self.load()
        except (InputError, RunError):
            # It comes again where the samples are needed.
            return self
        if dataset.shares is None or dataset.other_reading:
            return self
        return self.model_copy(update={"devices": len(dataset.shares)})


class Arrays(InMemory):
    """Your samples from Python, as arrays or data sets, whole or split by client.

    A file cannot hold them, so give this table as a dictionary to `airfed.run`.
    """

    kind: Literal["arrays"] = "arrays"
    train: Any = Field(exclude=True, repr=False)
    """A pair (inputs, targets), a data set, or a list or dictionary with one of these for each client."""
    test: Any = Field(None, exclude=True, repr=False)
    """In the same forms. The test samples of clients are pooled."""

    @model_validator(mode="after")
    def _count_clients(self) -> Self:
        return self.with_a_device_for_each_client()

    def identity(self) -> dict[str, Any]:
        # The samples count by their digest.
        return Component.identity(self.model_copy(update={"train": None, "test": None}))

    def origin(self) -> Any:
        return _key_of(self.train), _key_of(self.test)

    def read(self) -> Any:
        return {"train": self.train, "test": self.test}


@dataclass(frozen=True)
class _Same:
    """Equals only a key of the same object. It holds that object, so that no other gets its id."""

    number: int
    held: Any = field(compare=False)


def _key_of(given: Any) -> Any:
    """Each point of a sweep has its own copy of a dictionary, around the same arrays."""
    if isinstance(given, dict):
        return tuple((key, _key_of(value)) for key, value in given.items())
    return _Same(id(given), given)


class Npz(InMemory):
    """Your `.npz` file, with the arrays x_train, y_train, x_test and y_test, or just x and y."""

    kind: Literal["npz"] = "npz"
    path: InputPath
    """The file, as `numpy.savez` writes it."""

    def origin(self) -> Any:
        return self.path

    def read(self) -> Any:
        return read_npz(self.path)


class _Made(InMemory):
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
        shared = {key: value for key, value in table.items() if key in InMemory.model_fields}
        draft = Draft(kind, {key: table[key] for key in table if key not in shared}, surroundings)
        made = _Made.model_validate(shared, context=surroundings)
        if callable(draft.given):
            asked = shared.keys() & inspect.signature(draft.given).parameters.keys()
            draft.settings |= {key: shared[key] for key in sorted(asked) if shared[key] is not None}
            draft.check_settings()
        made._maker = draft.finish(Plugin, draft.given)
        fields: dict[str, Any] = vars(made._maker) | {"target": made.with_a_device_for_each_client()}
        return cls(**fields)

    def identity(self) -> dict[str, Any]:
        return self.target.identity() | {"kind": self.kind}

    def model_dump(self, **options: Any) -> dict[str, Any]:
        return {key: value for key, value in super().model_dump(**options).items() if key != "source"}

    @property
    def unseen(self) -> None:
        return None
