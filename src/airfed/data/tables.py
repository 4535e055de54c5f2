"""The user's own table as a data set."""

import functools
from typing import Annotated, Literal, Self

import numpy as np
from jaxtyping import Float, Int
from pydantic import model_validator

from airfed.core.component import Component, InputPath
from airfed.core.digests import digest_of
from airfed.core.errors import SettingError
from airfed.core.files import stamp
from airfed.core.memory import require_memory
from airfed.core.streams import Streams
from airfed.data.dataset import (
    MAX_DEVICES,
    Dataset,
    Devices,
    Samples,
    Shares,
    TestShare,
    hold_out,
    rows_of_each,
    strata,
)
from airfed.data.names import AlikeNames, number_names
from airfed.data.partitions import PARTITIONS, Iid, Partition, deal
from airfed.data.sheet import Sheet
from airfed.data.table_files import UNNAMED, read_sheet

_BYTES_A_FEATURE = 16
"""A float as it is read, and its copy in the training or the test set."""
_BYTES_A_ROW = 56
"""The target and the device, their copies, and the indices of the split."""
_FEWEST_ROWS_WITH_A_TOTAL = 6
"""In a shorter table, the last row may be the sum of the others by chance."""


class Table(Component):
    """Your CSV file: one sample a row, split over the devices by a column or by a partition."""

    kind: Literal["table"] = "table"
    path: InputPath
    """A CSV file in UTF-8, with a header."""
    target: str
    """The column to predict."""
    features: tuple[str, ...] | None = None
    """The columns to predict from, or else all the others in the file's order. They are not scaled."""
    task: Literal["regression", "classification"] = "regression"
    """Whether the target is a number or names a class."""
    device_column: str | None = None
    """The column that names each row's device. Devices are in the natural order of these names."""
    devices: Devices | None = None
    """The devices that share the rows, if there is no `device_column`."""
    partition: Annotated[Partition, PARTITIONS] = Iid()
    """How the rows are dealt out to `devices`, if there is no `device_column`."""
    test_share: TestShare = None
    """The share that is held out, the same for all seeds. If not given, a fifth to classify, else none."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for a file that leaves it in doubt."""
    alike_names: AlikeNames = None
    """Whether names such as "Cat" and "cat", or "07" and "7", are the same class or device."""

    @model_validator(mode="after")
    def _check_split(self) -> Self:
        if not (self.device_column or self.devices):
            raise SettingError("devices", "or device_column must be given, to split the rows over devices.")
        if self.device_column and not isinstance(self.partition, Iid):
            raise SettingError(
                "partition", 'has no effect beside device_column. Write device_column = "" to use it.'
            )
        if self.target in (self.device_column, *(self.features or ())):
            raise SettingError("target", f'= "{self.target}" cannot also be a feature or the device column.')
        if self.task == "classification" and self.test_share == 0:
            raise SettingError("test_share", "must be above 0 to measure an accuracy.")
        return self

    def load(self) -> Dataset:
        return _load(self, self.path.exists() and stamp(self.path))

    def split(self, dataset: Dataset, streams: Streams) -> Shares:
        if dataset.shares is None:
            return deal(self.partition, strata(dataset), self.devices or 1, streams)
        if self.devices not in (None, len(dataset.shares)):
            raise SettingError(
                "data.devices",
                f'= {self.devices}, but the column "{self.device_column}" names {len(dataset.shares)} '
                'devices. Remove one of the two keys, or write device_column = "".',
            )
        return dataset.shares


@functools.lru_cache(maxsize=1)
def _load(table: Table, _stamp: object) -> Dataset:
    samples, owners = _read(table)
    classify = table.task == "classification"
    held = hold_out(owners, table.test_share, classify=classify)
    if classify and not held.any():
        raise SettingError("data.test_share", f"leaves none of the {len(held)} rows for testing. Raise it.")
    digest = digest_of(samples.inputs, samples.targets, owners)
    classes = int(samples.targets.max()) + 1 if classify else 0
    shares = rows_of_each(owners[~held]) if table.device_column else None
    train, test = samples.divide(held)
    return Dataset(train, test, classes, digest, shares)


def _read(table: Table) -> tuple[Samples, Int[np.ndarray, " row"]]:
    """Return all rows, and the device of each. Without a device column, that is zero."""
    sheet = read_sheet(table.path, table.target)
    features = _features(table, sheet)
    require_memory(
        len(sheet) * (len(features) * _BYTES_A_FEATURE + _BYTES_A_ROW),
        f"The {len(sheet):,} rows of {table.path}",
        "Use fewer rows, or fewer columns with data.features.",
    )
    owners = _owners(table, sheet)
    if table.task == "classification":
        inputs = sheet.numbers(features, table.decimal or sheet.decimal_mark(features))
        _refuse_total(sheet, inputs)
        return Samples(inputs, number_names(sheet, table.target, table.alike_names)), owners
    decimal = table.decimal or sheet.decimal_mark([*features, table.target])
    inputs = sheet.numbers(features, decimal)
    targets = sheet.numbers([table.target], decimal)
    _refuse_total(sheet, inputs, targets)
    return Samples(inputs, targets[:, 0]), owners


def _features(table: Table, sheet: Sheet) -> list[str]:
    others = [name for name in sheet.columns if name not in (table.target, table.device_column)]
    features = list(table.features or others)
    if not features or len(set(features)) < len(features):
        raise SettingError(
            "data.features", f"must name at least one column of {table.path}, and each only once."
        )
    unnamed = [name for name in features if name.startswith(UNNAMED)]
    if unnamed and table.features is None:
        raise SettingError(
            "data.features",
            f"must be given, since {table.path} has a column without a name ({unnamed[0]}), such as a "
            "row index.",
        )
    return features


def _owners(table: Table, sheet: Sheet) -> Int[np.ndarray, " row"]:
    if not table.device_column:
        return np.zeros(len(sheet), np.int64)
    owners = number_names(sheet, table.device_column, table.alike_names)
    devices = owners.max() + 1
    if devices > MAX_DEVICES:
        raise SettingError(
            "data.device_column",
            f'= "{table.device_column}" names {devices:,} devices, past the limit of {MAX_DEVICES:,}. Name '
            'a column with fewer names, or write device_column = "" and set data.devices.',
        )
    return owners


def _refuse_total(sheet: Sheet, *parts: Float[np.ndarray, "row column"]) -> None:
    if len(sheet) < _FEWEST_ROWS_WITH_A_TOTAL:
        return
    last = np.concatenate([part[-1] for part in parts])
    sums = np.concatenate([part[:-1].sum(axis=0) for part in parts])
    if last.any() and np.allclose(last, sums, rtol=1e-4, atol=0):
        raise sheet.fault(-1, "this row is the total of the others. Delete it.")
