"""A CSV or Parquet file as people and spreadsheets save it, with the number of each row."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress, islice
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
_LINES_IN_A_CHUNK = 1_000
_CELLS_IN_A_CHUNK = 2**18
_BYTES_A_CELL = 32
_AS_LINES: dict[str, Any] = {
    "sep": "\x1f",
    "names": ["line"],
    "quoting": csv.QUOTE_NONE,
    "dtype": object,
    "na_filter": False,
    "skip_blank_lines": False,
}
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

    def has(self, wanted: str) -> bool:
        """Tell whether a column has this name, in any letter case."""
        return any(name.casefold() == wanted.casefold() for name in self.cells.columns.tolist())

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
        texts = self.texts(*names).str.lower().replace({"true": "1", "false": "0"})
        decimal = decimal or self._decimal_mark(texts, names)
        # Beside a decimal comma, a point separates thousands, and so must not pass.
        self.refuse(
            ~texts.str.fullmatch(NUMBER.replace("[.,]", f"[{decimal}]")),
            names,
            f'is not a plain number with the decimal mark "{decimal}" and no thousands separator. Correct '
            "it. A column of names must be encoded as numbers or left out of data.features, unless it is the "
            'target and data.task = "classification".',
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
    except Exception as error:  # The libraries have no one error for a damaged file.
        raise InputError(f"{path} cannot be read as a table: {str(error).strip()}.") from error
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
    if not metadata.num_rows:
        raise ValueError("it has no rows")
    require_room((metadata.num_rows, metadata.num_columns), 8)
    frame = pd.read_parquet(path).reset_index(drop=True).rename(columns=str)
    frame.index += 1
    for name, dtype in frame.dtypes.items():
        if dtype.kind not in "biuf":
            frame[name] = frame[name].astype(object).map(str, na_action="ignore").astype(_TEXT)
    return Sheet(path, frame)


def _read_csv(path: Path, target: str) -> Sheet:
    import pandas as pd

    header_row, separator, names = _find_header(path, target)
    rows = _rows_below(header_row, path, separator, names)
    chunks = []
    while chunk := dict(islice(rows, _CELLS_IN_A_CHUNK // len(names) + 1)):
        require_room((max(chunk), len(names)), _BYTES_A_CELL)
        chunks.append(pd.DataFrame(list(chunk.values()), list(chunk), dtype=_TEXT))
    if not chunks:
        raise InputError(f"{path} has a header but no rows.")
    cells = pd.concat(chunks)
    kept = [index for index, name in enumerate(names) if name or cells[index].ne("").any()]
    cells = cells[kept].set_axis([names[index] or f"{UNNAMED}{index + 1}" for index in kept], axis=1)
    _refuse_data_as_header(path, header_row, cells)
    return Sheet(path, cells, separator)


def _rows(path: Path, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row with its number. pandas only opens the file, since it would pad a short row."""
    import pandas as pd

    with pd.read_csv(path, chunksize=_LINES_IN_A_CHUNK, **_AS_LINES) as chunks:
        lines = (f"{line}\n" for chunk in chunks for line in chunk["line"])
        # The empty line at the end is lost if a quotation mark is never closed.
        reader = csv.reader(chain(lines, ["\n"]), delimiter=separator, skipinitialspace=True)
        for row, cells in enumerate(reader, 1):
            yield row, list(map(str.strip, cells))


def _rows_below(
    header_row: int, path: Path, separator: str, names: list[str]
) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows of data. They may differ from the header's width only by empty cells at the end."""
    # Joined files repeat their header. But 0,1,2 is an ordinary row of data too.
    repeated = None if all(map(_is_number, filter(None, names))) else names
    for row, cells in islice(_rows(path, separator), header_row, None):
        if not any(cells) or cells == repeated:
            continue
        if any(cells[len(names) :]) or any(names[len(cells) :]):
            raise InputError(
                f"{path}, row {row}: there are {len(cells)} cells under a header of {len(names)}. Look for a "
                "note below the table, a missing cell, or a decimal comma between commas."
            )
        yield row, (cells + [""] * len(names))[: len(names)]
    if any(cells):
        raise InputError(f"{path}, row {row}: a quotation mark is never closed.")


def _find_header(path: Path, target: str) -> tuple[int, str, list[str]]:
    """Return the number, the separator and the cells of the first row that names the target."""
    tops = {one: list(islice(_rows(path, one), _HEADER_WITHIN)) for one in _SEPARATORS}
    candidates = [(row, separator, cells) for separator, top in tops.items() for row, cells in top]
    widest: list[str] = []
    for row, separator, cells in sorted(candidates, key=lambda candidate: candidate[0]):
        filled = list(filter(None, cells))
        widest = max(widest, filled, key=len)
        if len(filled) < 2 or target.casefold() not in map(str.casefold, filled):
            continue
        # Title rows are narrower than the table, so a row that is as wide may be the table's own.
        widths = [sum(map(bool, above)) for _, above in tops[separator][: row - 1]]
        if any(map(_is_number, filled)) and max(widths, default=0) >= len(filled):
            raise InputError(
                f"{path}, row {row}: this may be data and not the header. If it is the header, delete the "
                f"rows above it. If not: {_ADD_HEADER}"
            )
        return row, separator, cells
    if not widest:
        raise InputError(f"{path} is empty.")
    advice = (
        _ADD_HEADER if any(map(_is_number, widest)) else suggest(target, [cell[:40] for cell in widest[:30]])
    )
    raise InputError(f'{path} has no header with the column "{target}" and one other. {advice}')


def _refuse_data_as_header(path: Path, row: int, cells: pd.DataFrame) -> None:
    """Numbers may count the columns, as pandas writes them, or stand beside names that never come again."""
    numbers = list(filter(_is_number, cells))
    if any(numbers == [str(first + step) for step in range(len(numbers))] for first in (0, 1)):
        return
    words = [name for name in cells if not (_is_number(name) or name.startswith(UNNAMED))]
    if not words or any(cells[word].eq(word).to_numpy().any() for word in words):
        raise InputError(f"{path}, row {row}: this is data and not a header. {_ADD_HEADER}")


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(NUMBER, cell))
