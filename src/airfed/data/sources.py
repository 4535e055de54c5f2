"""What all sources of the user's samples share, and those that come from Python."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, PrivateAttr, StrictBool, model_validator

from airfed.core.component import OFF_IF_FALSY, Component, NonNegative, ValidationContext
from airfed.core.digests import digest_of
from airfed.core.errors import InputError, RunError, SettingError
from airfed.core.streams import Streams, seeded
from airfed.core.text import counted
from airfed.data.dataset import Dataset, Devices, Shares, rows_of_each
from airfed.data.labels import draw_test_rows, is_classification, require_common_classes, with_every_class
from airfed.data.names import AlikeNames
from airfed.data.partitions import Iid, Partitioned
from airfed.data.samples import Rows, rows_of
from airfed.data.scaling import in_trained_types, scale_problem, standardised
from airfed.plugins.building import Draft, call
from airfed.plugins.plugin import Plugin

DEFAULT_TEST_SHARE = 0.2


class Source(Partitioned):
    """A subclass gives its samples in one of the forms of `parts`."""

    devices: Devices = 20
    """The devices that share the training set. Data that come split by client have one for each."""
    task: Literal["regression", "classification"] | None = None
    """Needed where the targets may be either, as with whole numbers in a table."""
    test_share: Annotated[NonNegative, Field(lt=1)] | None = None
    """The share that is held out if there is no test set. If not given, a fifth to classify, else none."""
    standardise: Annotated[StrictBool | None, OFF_IF_FALSY] = None
    """Whether the inputs are brought to mean 0 and variance 1. Needed where they are far above 1."""
    alike_names: AlikeNames = None
    """Whether names such as "Cat" and "cat", or "07" and "7", are the same class or device."""

    _loaded: dict[Any, Dataset] = PrivateAttr(default_factory=dict)

    def model_post_init(self, context: Any) -> None:
        self._loaded = ValidationContext.of(context).datasets

    def given(self) -> Any:
        raise NotImplementedError

    def origin(self) -> Any:
        """Return a key for samples that the settings alone do not name."""
        return None

    def read(self) -> Rows:
        return rows_of(self.given(), self.task, self.alike_names)

    def load(self) -> Dataset:
        key = self.model_dump_json(exclude={"devices", "partition", "device_test_share"}), self.origin()
        if key not in self._loaded:
            rows = self.read()
            classify = is_classification(rows, self.task)
            self._loaded[key] = self.assemble(rows, self._hold_out(rows, classify), classify=classify)
        return self._loaded[key]

    def _hold_out(self, rows: Rows, classify: bool) -> np.ndarray | None:
        if rows.tested and self.test_share is not None:
            raise SettingError("data.test_share", "has no effect, since the data have a test set. Remove it.")
        if classify and self.test_share == 0:
            raise SettingError("data.test_share", "must be above 0 to measure an accuracy.")
        if rows.tested and classify:
            require_common_classes(rows)
        if rows.tested or not (classify or self.test_share):
            return None
        drawn = draw_test_rows(rows, self.test_share or DEFAULT_TEST_SHARE)
        return with_every_class(rows, drawn) if classify else drawn

    def assemble(self, rows: Rows, held_out: np.ndarray | None, *, classify: bool) -> Dataset:
        """Return the data set whose test samples are `held_out`, or else the user's own."""
        end = len(rows.samples) - rows.tested
        trained, tested = (slice(end), slice(end, None)) if held_out is None else (~held_out, held_out)
        train, test = (
            in_trained_types(rows.samples.select(own), classify=classify) for own in (trained, tested)
        )
        if self.standardise and len(rows.input_names) > 1:
            raise SettingError("data.standardise", "would mix the several inputs. Scale each yourself.")
        if self.standardise:
            train, test = standardised(train, test)
        owners = [] if rows.owners is None else [rows.owners[trained]]
        test_owners = rows.test_owners if held_out is None or rows.owners is None else rows.owners[held_out]
        raw = rows.samples.inputs
        return Dataset(
            train,
            test,
            classes=int(rows.samples.targets.max()) + 1 if classify else 0,
            digest=digest_of(train.inputs, train.targets, test.inputs, test.targets, *owners),
            shares=rows_of_each(*owners) if owners else None,
            held_out=held_out,
            test_owners=test_owners,
            input_names=rows.input_names,
            # Black and white become 0 and 1, which are still whole numbers.
            scaled_bytes=bool(raw.dtype == np.uint8 and (raw % 255).any()),
            scale_problem=scale_problem(train, test, rows.feature_names) if self.standardise is None else "",
        )

    def split(self, dataset: Dataset, streams: Streams) -> Shares:
        if dataset.shares is None:
            return super().split(dataset, streams)
        clients = counted(len(dataset.shares), "client")
        if not isinstance(self.partition, Iid):
            raise SettingError("data.partition", f"has no effect, since the data come split over {clients}.")
        if self.devices not in (None, len(dataset.shares)):
            raise SettingError(
                "data.devices", f"= {self.devices:,}, but the data come split over {clients}. Remove the key."
            )
        return dataset.shares

    def with_a_device_for_each_client(self) -> Self:
        """Links, traces and reports read `devices`, so it must be right before the run is prepared."""
        if "devices" in self.model_fields_set:
            return self
        try:
            shares = self.load().shares
        except (InputError, RunError):
            # It comes again where the samples are needed.
            return self
        return self if shares is None else self.model_copy(update={"devices": len(shares)})


class Arrays(Source):
    """Your samples from Python, as arrays or data sets, whole or split by client.

    A file cannot hold them, so give this table as a dictionary to `airfed.run`.
    """

    may_count_clients = True

    kind: Literal["arrays"] = "arrays"
    train: Any = Field(exclude=True, repr=False)
    """A tuple (inputs, targets), a data set, or a list or dictionary with one of these for each client."""
    test: Any = Field(None, exclude=True, repr=False)
    """In the same forms. The test samples of clients are pooled, and are also their own test data."""

    @model_validator(mode="after")
    def _count_clients(self) -> Self:
        return self.with_a_device_for_each_client()

    def identity(self) -> dict[str, Any]:
        # The samples count by their digest.
        return Component.identity(self.model_copy(update={"train": None, "test": None}))

    def origin(self) -> Any:
        return _key_of(self.train), _key_of(self.test)

    def given(self) -> Any:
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


class _Made(Source):
    may_count_clients = True

    _maker: Plugin

    def origin(self) -> Any:
        return self._maker

    def given(self) -> Any:
        maker = self._maker
        if not callable(maker.target):
            return maker.target
        with seeded(0):
            return call(maker.kind, maker.target, maker.settings, maker.folder)


class UserData(Plugin):
    """The user's function or `Dataset`. Its samples count by their content, so its code names no run."""

    @classmethod
    def make(cls, kind: Any, table: Mapping[str, Any], context: ValidationContext) -> "UserData":
        """The function gets the keys about the split only if it asks for them."""
        shared = {key: value for key, value in table.items() if key in Source.model_fields}
        draft = Draft(kind, {key: table[key] for key in table if key not in shared}, context)
        made = _Made.model_validate(shared, context=context)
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
