"""The user's own table as a data set."""

from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from airfed.core.component import InputPath
from airfed.core.errors import SettingError
from airfed.data.dataset import MAX_DEVICES, Devices, Samples
from airfed.data.files import Files
from airfed.data.names import number_names
from airfed.data.partitions import Iid
from airfed.data.samples import Rows
from airfed.data.table_files import NUMBER, UNNAMED, Sheet, read_sheet

_FEWEST_ROWS_WITH_A_TOTAL = 6
"""In a shorter table, the last row may be the sum of the others by chance."""


class Table(Files):
    """Your CSV or Parquet file: one sample a row, split over the devices by a column or by a partition."""

    kind: Literal["table"] = "table"
    path: InputPath
    """A Parquet file, or a CSV file in UTF-8 with a header, which may be compressed."""
    devices: Devices | None = None  # type: ignore[assignment]
    """The devices that share the rows, if there is no `device_column`."""
    target: str
    """The column to predict."""
    features: tuple[str, ...] | None = None
    """The columns to predict from, or else all the others in the file's order."""
    device_column: str | None = None
    """The column that names each row's device. Devices are in the natural order of these names."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for a file that leaves it in doubt."""

    @model_validator(mode="after")
    def _check_split(self) -> Self:
        if not (self.device_column or self.devices):
            raise SettingError("devices", "or device_column must be given, to split the rows over devices.")
        if self.device_column and not isinstance(self.partition, Iid):
            raise SettingError(
                "partition", 'has no effect beside device_column. Write device_column = "" to use it.'
            )
        return self

    def read_set(self, path: Path, name: str) -> Sheet:
        return read_sheet(path, self.target)

    def sets(self) -> dict[str, Path]:
        return {"train": self.path} | ({"test": self.test_path} if self.test_path else {})

    def read(self) -> Rows:
        sheets = list(self.given().values())
        features = self._features(sheets[0])
        if self.task is None:
            has_names = not sheets[0].texts(self.target).str.fullmatch(NUMBER).any()
        else:
            has_names = self.task == "classification"
        columns = features if has_names else [*features, self.target]
        values = np.concatenate([self._numbers(sheet, columns) for sheet in sheets])
        targets, class_names = self._numbered(sheets, self.target) if has_names else (values[:, -1], [])
        samples = Samples(values[:, : len(features)], targets)
        tested = len(samples) - len(sheets[0].cells)
        owners = self._owners(sheets[0])
        test_owners = None if owners is None else self._test_owners(sheets, owners)
        return Rows(samples, tested, owners, class_names, features, test_owners=test_owners)

    def _features(self, sheet: Sheet) -> list[str]:
        target = sheet.name_of(self.target)
        devices = self.device_column and sheet.name_of(self.device_column)
        others = [name for name in sheet.cells if name not in (target, devices)]
        features = list(map(sheet.name_of, self.features or others))
        if target in (devices, *features):
            raise SettingError("data.target", f'= "{target}" cannot also be a feature or the device column.')
        if not features or len(set(features)) < len(features):
            raise SettingError(
                "data.features", f"must name at least one column of {sheet.path}, and each only once."
            )
        for name in features:
            if name.startswith(UNNAMED) and self.features is None:
                raise SettingError(
                    "data.features",
                    f"must be given, since {sheet.path} has a column without a name ({name}), such as a "
                    "row index.",
                )
        return features

    def _numbers(self, sheet: Sheet, columns: list[str]) -> np.ndarray:
        values = sheet.numbers(columns, self.decimal)
        is_total = values[-1].any() and np.allclose(values[-1], values[:-1].sum(axis=0), rtol=1e-4, atol=0)
        if is_total and len(values) >= _FEWEST_ROWS_WITH_A_TOTAL:
            raise SettingError("data", f"has the total of the other rows in {sheet.place(-1)}. Delete it.")
        return values

    def _numbered(self, sheets: list[Sheet], column: str) -> tuple[np.ndarray, list[str]]:
        import pandas as pd

        def place(row: int) -> str:
            trained = len(sheets[0].cells)
            return sheets[0].place(row) if row < trained else sheets[1].place(row - trained)

        texts = pd.concat([sheet.texts(column) for sheet in sheets])
        return number_names(texts, self.alike_names, place)

    def _owners(self, sheet: Sheet) -> np.ndarray | None:
        if not self.device_column:
            return None
        owners, names = self._numbered([sheet], self.device_column)
        if len(names) > MAX_DEVICES:
            raise SettingError(
                "data.device_column",
                f'= "{self.device_column}" names {len(names):,} devices, past the limit of {MAX_DEVICES:,}. '
                'Name a column with fewer names, or write device_column = "" and set data.devices.',
            )
        return owners

    def _test_owners(self, sheets: list[Sheet], owners: np.ndarray) -> np.ndarray | None:
        """As with clients from Python, a test set that names a device which never trains is only pooled."""
        assert self.device_column
        if len(sheets) == 1 or not sheets[1].has(self.device_column):
            return None
        numbers, names = self._numbered(sheets, self.device_column)
        if len(names) > owners.max() + 1:
            return None
        trained, tested = np.split(numbers, [len(owners)])
        # The test file may spell a name so that it sorts elsewhere, which must not renumber the devices.
        devices = np.empty(len(names), np.int64)
        devices[trained] = owners
        return devices[tested]
