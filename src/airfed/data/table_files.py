"""A CSV or Parquet file as people and spreadsheets save it, with the number of each row."""

from __future__ import annotations

import csv
import lzma
import re
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from airfed.core.errors import InputError, suggest
from airfed.data.names import GROUPED
from airfed.data.values import require_room

if TYPE_CHECKING:
    import pandas as pd

MAX_BYTES = 200_000_000
UNNAMED = "Unnamed: "
"""Starts the name of a column that has none, as it does in pandas."""
NUMBER = r"[+−-]?(\d+[.,]?\d*|[.,]\d+)([eE][+−-]?\d+)?"

_HEADER_WITHIN = 50
_SEPARATORS = ",;\t|"
_CELLS_IN_A_CHUNK = 2**20
_BYTES_A_COLUMN = 2_000
_AS_TEXT: dict[str, Any] = {"header": None, "na_filter": False, "skip_blank_lines": False}
_SUMMARY = r"((grand |sub)?totals?|sum|mean|average):?"
_ADD_HEADER = "Give the file a first line that names its columns, and set data.target to one of these names."


@dataclass(frozen=True)
class Sheet:
    path: Path
    cells: pd.DataFrame
    """Text, or numbers where the file has types. The index counts rows as a spreadsheet does."""
    separator: str = ""

    def place(self, position: int) -> str:
        return f"{self.path}, row {self.cells.index[position]}"

    def refuse(self, is_faulty: pd.Series, reason: str) -> None:
        """Name the first faulty cell of a column, if there is one."""
        if is_faulty.any():
            position = is_faulty.to_numpy(bool).argmax()
            cell = str(self.cells[is_faulty.name].iloc[position])[:40]
            raise InputError(f'{self.place(position)}: "{cell}" in the column "{is_faulty.name}" {reason}')

    def name_of(self, wanted: str) -> str:
        """Return a column's name as the file spells it. Letter case counts only where it has to."""
        alike = [name for name in self.cells if name.casefold() == wanted.casefold()]
        if wanted not in alike and len(alike) != 1:
            raise InputError(
                f'{self.path} has no column "{wanted}". {suggest(wanted, self.cells.columns[:30])}'
            )
        return wanted if wanted in alike else alike[0]

    def column(self, wanted: str) -> pd.Series:
        column = self.cells[self.name_of(wanted)]
        self.refuse(column.isna() | column.eq(""), "is missing. Fill it in, or delete the row.")
        return column

    def numbers(self, wanted: list[str], decimal: str | None) -> np.ndarray:
        require_room((len(self.cells), len(wanted)), 8)
        columns = list(map(self.column, wanted))
        decimal = decimal or self._decimal_mark([column for column in columns if column.dtype == "string"])
        values = np.empty((len(self.cells), len(columns)))
        for index, column in enumerate(columns):
            if column.dtype == "string":
                # Beside a decimal comma, a point separates thousands, and so must not pass.
                is_plain = column.str.fullmatch(NUMBER.replace("[.,]", f"[{decimal}]"))
                self.refuse(
                    ~is_plain,
                    f'is not a plain number with the decimal mark "{decimal}". Correct it, or choose the '
                    'columns with data.features. If it names a class, write data.task = "classification".',
                )
                column = column.str.replace(",", ".").str.replace("−", "-").astype("float64[pyarrow]")
            values[:, index] = column
            self.refuse(~(column.astype(float).abs() < 1e100), "is too large.")
        return values

    def _decimal_mark(self, columns: list[pd.Series]) -> str:
        """Return the mark of the first number that leaves no doubt about it."""
        marked = [column[column.str.contains("[.,]") & column.str.fullmatch(NUMBER)] for column in columns]
        for cells in marked:
            if len(certain := cells[~cells.str.fullmatch(GROUPED)]):
                return "," if "," in certain.iloc[0] else "."
        for cells in marked:
            if len(cells) and (self.separator == ";" or cells.str.contains(",").any()):
                self.refuse(
                    self.cells[cells.name].eq(cells.iloc[0]),
                    'may hold a decimal mark or a thousands separator. Set data.decimal to "." or ",".',
                )
        return "."


def read_sheet(path: Path, target: str) -> Sheet:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is past the limit of {MAX_BYTES // 10**6} MB for a table.")
        if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise InputError(f'{path} is a workbook. Save its table as "CSV UTF-8".')
        sheet = _read_parquet(path) if path.suffix.lower() in (".parquet", ".pq") else _read_csv(path, target)
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(
            f'{path} is not UTF-8 text. Save it as "CSV UTF-8". If it is compressed or a Parquet file, give '
            "it the usual suffix."
        ) from error
    except (
        OSError,
        ValueError,
        EOFError,
        csv.Error,
        lzma.LZMAError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(f"{path} cannot be read as a table: {str(error).strip()}.") from error
    if not len(sheet.cells):
        raise InputError(f"{path} has a header but no rows.")
    if not sheet.cells.columns.is_unique:
        twice = sheet.cells.columns[sheet.cells.columns.duplicated()][0]
        raise InputError(f'{path} has two columns named "{twice}". Rename one.')
    for name, last in sheet.cells.iloc[-1].items():
        if re.fullmatch(_SUMMARY, str(last), re.IGNORECASE) and sheet.cells[name].eq(last).sum() == 1:
            sheet.refuse(sheet.cells[name].eq(last).fillna(False), "marks a summary row. Delete it.")
    return sheet


def _read_parquet(path: Path) -> Sheet:
    import pandas as pd
    from pyarrow import parquet

    metadata = parquet.read_metadata(path)
    require_room((metadata.num_rows, metadata.num_columns), 8)
    frame = pd.read_parquet(path)
    frame = frame.reset_index(drop=not any(frame.index.names)).rename(columns=str)
    frame.index += 1
    texts = [name for name, dtype in frame.dtypes.items() if dtype.kind not in "biuf"]
    return Sheet(path, frame.astype(dict.fromkeys(texts, "string[pyarrow]")))


def _read_csv(path: Path, target: str) -> Sheet:
    import pandas as pd

    row, separator, names = _find_header(path, target)
    # One column more takes a separator that ends each row. Only this engine tells a short row.
    layout = {"sep": separator, "skiprows": row - 1, "names": range(len(names) + 1), "engine": "python"}
    chunks = []
    rows_in_a_chunk = max(2, _CELLS_IN_A_CHUNK // len(names))
    with pd.read_csv(
        path, dtype=object, skipinitialspace=True, chunksize=rows_in_a_chunk, **layout, **_AS_TEXT
    ) as file:
        for chunk in file:
            require_room((chunk.index[-1] + 1, len(names)), 8)
            chunks.append(chunk.astype("string[pyarrow]").apply(lambda column: column.str.strip()))
    cells = pd.concat(chunks).iloc[1:]
    cells.index += row
    names = [*names, ""]
    is_filled = cells.fillna("").ne("")
    # Joined files repeat their header. But 0,1,2 is an ordinary row of data too.
    is_header = cells.fillna("").eq(names).all(axis=1) & (not all(map(_is_number, filter(None, names))))
    is_data = is_filled.any(axis=1) & ~is_header
    last_named = max(index for index, name in enumerate(names) if name)
    misfits = cells.index[is_data & (cells[last_named].isna() | is_filled.iloc[:, -1])]
    if len(misfits):
        raise InputError(
            f"{path}, row {misfits[0]}: it does not have the {len(names) - 1} cells of the header. Look for "
            "a note below the table, a missing cell, or a decimal comma between commas."
        )
    kept = [index for index, name in enumerate(names) if name or is_filled[index].any()]
    cells = cells.loc[is_data, kept].fillna("")
    cells.columns = [names[index] or f"{UNNAMED}{index + 1}" for index in kept]
    _refuse_data_as_header(path, row, cells)
    return Sheet(path, cells, separator)


def _find_header(path: Path, target: str) -> tuple[int, str, list[str]]:
    """Return the number, the separator and the cells of the first line that names the target."""
    import pandas as pd

    as_lines: dict[str, Any] = {"sep": "\x1f", "names": ["line"], "quoting": csv.QUOTE_NONE, "dtype": str}
    lines = pd.read_csv(path, nrows=_HEADER_WITHIN, **as_lines, **_AS_TEXT)["line"].tolist()
    widest: list[str] = []
    for row, line in enumerate(lines, 1):
        require_room((1, max(map(line.count, _SEPARATORS))), _BYTES_A_COLUMN)
        for separator in _SEPARATORS:
            names = _cells(line, separator)
            filled = list(filter(None, names))
            widest = max(widest, filled, key=len)
            if len(filled) < 2 or target.casefold() not in map(str.casefold, filled):
                continue
            # Title rows are narrower than the table, so a line that is as wide may be the table's own.
            widths = [sum(map(bool, _cells(above, separator))) for above in lines[: row - 1]]
            if any(map(_is_number, filled)) and max(widths, default=0) >= len(filled):
                raise InputError(
                    f"{path}, row {row}: this may be data and not the header. If it is the header, delete "
                    f"the lines above it. If not: {_ADD_HEADER}"
                )
            return row, separator, names
    if not widest:
        raise InputError(f"{path} is empty.")
    advice = _ADD_HEADER if all(map(_is_number, widest)) else suggest(target, widest[:30])
    raise InputError(f'{path} has no header with the column "{target}" and one other. {advice}')


def _refuse_data_as_header(path: Path, row: int, cells: pd.DataFrame) -> None:
    """Numbers may count the columns, as pandas writes them, or stand beside names that never come again."""
    numbers = list(filter(_is_number, cells))
    if any(numbers == [str(first + step) for step in range(len(numbers))] for first in (0, 1)):
        return
    words = [name for name in cells if not (_is_number(name) or name.startswith(UNNAMED))]
    if not words or any(cells[word].eq(word).to_numpy().any() for word in words):
        raise InputError(f"{path}, row {row}: this is data and not a header. {_ADD_HEADER}")


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(NUMBER, cell))
