"""A CSV or Parquet file as people and spreadsheets save it, with the number of each row."""

from __future__ import annotations

import csv
import lzma
import re
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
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
_BYTES_A_CELL = 32
_BYTES_A_COLUMN = 2_000
_AS_TEXT: dict[str, Any] = {"header": None, "na_filter": False, "skip_blank_lines": False, "dtype": object}
_DAMAGE = (OSError, ValueError, EOFError, csv.Error, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
_TEXT = "string[pyarrow]"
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

    def refuse(self, is_faulty: Any, names: Sequence[str], reason: str) -> None:
        """Name the first faulty cell, if there is one. The columns `names` are laid end to end."""
        if is_faulty.any():
            column, position = divmod(int(np.asarray(is_faulty, bool).argmax()), len(self.cells))
            cell = str(self.cells[names[column]].iloc[position])[:40]
            raise InputError(f'{self.place(position)}: "{cell}" in the column "{names[column]}" {reason}')

    def name_of(self, wanted: str) -> str:
        """Return a column's name as the file spells it. Letter case counts only where it has to."""
        if wanted in self.cells:
            return wanted
        alike = [name for name in self.cells.columns.tolist() if name.casefold() == wanted.casefold()]
        if len(alike) != 1:
            advice = suggest(wanted, self.cells.columns[:30])
            raise InputError(f'{self.path} has no column "{wanted}". {advice}')
        return alike[0]

    def texts(self, *wanted: str) -> pd.Series:
        """Return the cells of these columns, laid end to end."""
        import pandas as pd

        names = list(map(self.name_of, wanted))
        texts = pd.concat([self.cells[name] for name in names], ignore_index=True).astype(_TEXT)
        self.refuse(texts.isna() | texts.eq(""), names, "is missing. Fill it in, or delete the row.")
        return texts

    def numbers(self, wanted: Sequence[str], decimal: str | None) -> np.ndarray:
        require_room((len(self.cells), len(wanted)), 8)
        names = list(map(self.name_of, wanted))
        values = np.empty((len(self.cells), len(names)))
        is_typed = np.array([dtype.kind in "biuf" for dtype in self.cells.dtypes[names]])
        values[:, is_typed] = self.cells[list(compress(names, is_typed))].to_numpy(float, na_value=np.nan)
        if not is_typed.all():
            values[:, ~is_typed] = self._parsed(list(compress(names, ~is_typed)), decimal)
        self.refuse(~(np.abs(values.T.ravel()) < 1e100), names, "is missing or too large.")
        return values

    def _parsed(self, names: Sequence[str], decimal: str | None) -> np.ndarray:
        texts = self.texts(*names)
        decimal = decimal or self._decimal_mark(texts, names)
        # Beside a decimal comma, a point separates thousands, and so must not pass.
        self.refuse(
            ~texts.str.fullmatch(NUMBER.replace("[.,]", f"[{decimal}]")),
            names,
            f'is not a plain number with the decimal mark "{decimal}" and no thousands separator. Correct '
            "it, or choose the columns with data.features. If it names a class, write "
            'data.task = "classification".',
        )
        plain = texts.str.replace(",", ".").str.replace("−", "-")
        return plain.astype("float64[pyarrow]").to_numpy(float).reshape(len(names), -1).T

    def _decimal_mark(self, texts: pd.Series, names: Sequence[str]) -> str:
        """Return the mark of the first number that leaves no doubt about it."""
        has_comma = texts.str.contains(",", regex=False)
        if self.separator != ";" and not has_comma.any():
            return "."
        is_grouped = texts.str.fullmatch(GROUPED)
        is_certain = texts.str.contains("[.,]") & texts.str.fullmatch(NUMBER) & ~is_grouped
        if is_certain.any():
            return "," if has_comma[is_certain].iloc[0] else "."
        advice = 'Set data.decimal to "." or ",".'
        self.refuse(is_grouped, names, f"may hold a decimal mark or a thousands separator. {advice}")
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
    except _DAMAGE as error:
        raise InputError(f"{path} cannot be read as a table: {str(error).strip()}.") from error
    if not len(sheet.cells):
        raise InputError(f"{path} has a header but no rows.")
    if not sheet.cells.columns.is_unique:
        twice = sheet.cells.columns[sheet.cells.columns.duplicated()][0]
        raise InputError(f'{path} has two columns named "{twice}". Rename one.')
    for name, last in sheet.cells.iloc[-1].items():
        if re.fullmatch(_SUMMARY, str(last), re.IGNORECASE) and sheet.cells[name].eq(last).sum() == 1:
            sheet.refuse(sheet.cells[name].eq(last).fillna(False), [name], "marks a summary row. Delete it.")
    return sheet


def _read_parquet(path: Path) -> Sheet:
    import pandas as pd
    from pyarrow import parquet

    metadata = parquet.read_metadata(path)
    require_room((metadata.num_rows, metadata.num_columns), 8)
    frame = pd.read_parquet(path).reset_index(drop=True).rename(columns=str)
    frame.index += 1
    texts = [name for name, dtype in frame.dtypes.items() if dtype.kind not in "biuf"]
    return Sheet(path, frame.astype(dict.fromkeys(texts, _TEXT)))


def _read_csv(path: Path, target: str) -> Sheet:
    import pandas as pd

    row, separator, names = _find_header(path, target)
    # One column more takes a separator that ends each row.
    names.append("")
    layout = {"sep": separator, "skiprows": row - 1, "names": range(len(names)), "skipinitialspace": True}
    rows_in_a_chunk = max(2, _CELLS_IN_A_CHUNK // len(names))
    chunks = []
    # Only this engine tells a short row from one that ends in empty cells.
    with pd.read_csv(path, engine="python", chunksize=rows_in_a_chunk, **layout, **_AS_TEXT) as file:
        for chunk in file:
            require_room((chunk.index[-1] + 1, len(names) - 1), _BYTES_A_CELL)
            chunks.append(chunk.astype(_TEXT))
    cells = pd.concat(chunks).iloc[1:].apply(lambda column: column.str.strip())
    cells.index += row
    cells = _rows_of_data(path, cells, names)
    _refuse_data_as_header(path, row, cells)
    return Sheet(path, cells, separator)


def _rows_of_data(path: Path, cells: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Name the columns, and leave out empty rows, empty columns without a name, and the header's repeats."""
    last_named = max(index for index, name in enumerate(names) if name)
    is_short = cells[last_named].isna()
    cells = cells.fillna("")
    is_filled = cells.ne("").astype(bool)
    # Joined files repeat their header. But 0,1,2 is an ordinary row of data too.
    is_header = cells.eq(names).astype(bool).all(axis=1) & (not all(map(_is_number, filter(None, names))))
    is_data = is_filled.any(axis=1) & ~is_header
    misfits = cells.index[is_data & (is_short | is_filled.iloc[:, -1])]
    if len(misfits):
        raise InputError(
            f"{path}, row {misfits[0]}: it does not have the {len(names) - 1} cells of the header. Look for "
            "a note below the table, a missing cell, or a decimal comma between commas."
        )
    kept = [index for index, name in enumerate(names) if name or is_filled[index].any()]
    cells = cells.loc[is_data, kept]
    cells.columns = [names[index] or f"{UNNAMED}{index + 1}" for index in kept]
    return cells


def _find_header(path: Path, target: str) -> tuple[int, str, list[str]]:
    """Return the number, the separator and the cells of the first line that names the target."""
    import pandas as pd

    as_lines: dict[str, Any] = {"sep": "\x1f", "names": ["line"], "quoting": csv.QUOTE_NONE}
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
