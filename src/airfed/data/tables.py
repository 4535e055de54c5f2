"""The user's own table as a data set."""

import functools
import re
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import model_validator

from airfed.core.component import Component, InputPath
from airfed.core.digests import digest_of
from airfed.core.errors import SettingError
from airfed.core.files import stamp
from airfed.core.streams import Streams
from airfed.data.dataset import Dataset, Devices, Samples, Shares, TestShare, hold_out, strata
from airfed.data.partitions import PARTITIONS, Iid, Partition, deal
from airfed.data.table_files import read_sheet


class Table(Component):
    """Your CSV file: one sample a row, split over the devices by a column or by a partition."""

    kind: Literal["table"] = "table"
    path: InputPath
    target: str
    """The column to predict."""
    features: tuple[str, ...] | None = None
    """By default, all other columns. They are used as they are, without scaling."""
    task: Literal["regression", "classification"] = "regression"
    device_column: str | None = None
    """The column that names each row's device. Devices are in the natural order of these names."""
    devices: Devices | None = None
    partition: Annotated[Partition, PARTITIONS] = Iid()
    """How the rows are dealt out to `devices`, if there is no `device_column`."""
    test_share: TestShare = None
    """Rows held out for testing, the same for all seeds. By default 0.2 to classify, and else none."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for a file that leaves it in doubt."""

    @model_validator(mode="after")
    def _check_split(self) -> Self:
        if not (self.device_column or self.devices):
            raise SettingError("devices", "or device_column must be given, to split the rows over devices.")
        if self.device_column and not self.is_default("partition"):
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
    sheet = read_sheet(table.path, table.target)
    features = list(
        table.features or (name for name in sheet.columns if name not in (table.target, table.device_column))
    )
    if not features or len(set(features)) < len(features):
        raise SettingError(
            "data.features", f"must name at least one column of {table.path}, and each only once."
        )
    if table.features is None and (unnamed := [name for name in features if name.startswith("Unnamed: ")]):
        raise SettingError(
            "data.features",
            f"must be given, since {table.path} has a column without a name ({unnamed[0]}), such as a "
            "row index.",
        )
    classes = 0
    if table.task == "regression":
        numbers = sheet.numbers([*features, table.target], table.decimal)
        inputs, targets = numbers[:, :-1], numbers[:, -1]
    else:
        inputs, targets = sheet.numbers(features, table.decimal), _codes(sheet.texts(table.target))
        classes = int(targets.max()) + 1
    owners = _codes(sheet.texts(table.device_column)) if table.device_column else np.zeros(len(targets), int)
    test = hold_out(owners, table.test_share, classify=bool(classes))
    if classes and not test.any():
        raise SettingError("data.test_share", f"leaves none of the {len(test)} rows for testing. Raise it.")
    shares = [np.flatnonzero(owners[~test] == owner) for owner in range(owners.max() + 1)]
    return Dataset(
        Samples(inputs[~test], targets[~test]),
        Samples(inputs[test], targets[test]),
        classes,
        digest_of(inputs, targets, owners),
        shares if table.device_column else None,
    )


def _codes(names: list[str]) -> np.ndarray:
    """Number the distinct names in natural order, so that "uav2" comes before "uav10" and "1.0" is "1"."""

    def key(name: str) -> tuple[str | int, ...]:
        parts = re.split(r"(\d+)", re.sub(r"^(\d+)[.,]0+$", r"\1", name).casefold())
        return tuple(int(part) if index % 2 else part for index, part in enumerate(parts))

    keys = {name: key(name) for name in set(names)}
    ranks = {one: rank for rank, one in enumerate(sorted(set(keys.values())))}
    return np.array([ranks[keys[name]] for name in names], np.int64)
