"""Reading a table as people and spreadsheets save it: the clean result, or an error that names the cause."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from airfed.core.errors import InputError, suggest

MAX_BYTES = 200_000_000
_HEADER_WITHIN = 50
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_SUMMARY = re.compile(r"(grand |sub)?totals?|sum|mean|average", re.IGNORECASE)


@dataclass(frozen=True)
class Sheet:
    path: Path
    columns: dict[str, list[str]]
    lines: list[int]
    """The line of the file that each row came from."""
    separator: str

    def fault(self, row: int, reason: str) -> InputError:
        return InputError(f"{self.path}, line {self.lines[row]}: {reason}")

    def texts(self, name: str) -> list[str]:
        if name not in self.columns:
            raise InputError(f'{self.path} has no column "{name}". {suggest(name, self.columns)}')
        cells = self.columns[name]
        if "" in cells:
            raise self.fault(
                cells.index(""), f'the cell in column "{name}" is empty. Fill it in, or delete the row.'
            )
        return cells

    def numbers(self, names: list[str], decimal: str | None) -> np.ndarray:
        """Return columns as [row, column]. Without a `decimal` mark, the cells must settle it."""
        columns = {name: self.texts(name) for name in names}
        decimal = decimal or self._decimal_mark(columns)
        plain = str.maketrans({"−": "-"} | ({",": ".", ".": "?"} if decimal == "," else {}))
        values = np.empty((len(self.lines), len(names)))
        for column, (name, cells) in enumerate(columns.items()):
            texts = (cell.translate(plain) for cell in cells)
            values[:, column] = [float(text) if _NUMBER.fullmatch(text) else np.nan for text in texts]
            for row in np.flatnonzero(~(np.abs(values[:, column]) < 1e100))[:1]:
                raise self.fault(
                    row,
                    f'"{cells[row][:40]}" in column "{name}" is not a plain finite number with the '
                    f'decimal mark "{decimal}" and no thousands separator. Correct it, or leave the '
                    "column out with data.features.",
                )
        if (
            len(values) > 5
            and values[-1].any()
            and np.allclose(values[-1], values[:-1].sum(axis=0), rtol=1e-4, atol=0)
        ):
            raise self.fault(-1, "this row is the total of the others. Delete it.")
        return values

    def _decimal_mark(self, columns: dict[str, list[str]]) -> str:
        doubtful = None
        for cells in columns.values():
            for row, cell in enumerate(cells):
                if _GROUPED.fullmatch(cell):
                    doubtful = doubtful or ((row, cell) if "," in cell or self.separator == ";" else None)
                elif ("," in cell) != ("." in cell) and _NUMBER.fullmatch(cell.replace(",", ".").lstrip("−")):
                    return "," if "," in cell else "."
        if doubtful:
            raise self.fault(
                doubtful[0],
                f'"{doubtful[1]}" may hold a decimal mark or a thousands separator. Set data.decimal '
                'to "." or ",".',
            )
        return "."


def read_sheet(path: Path, known_column: str) -> Sheet:
    """Read a delimited file. The header is the first line that has `known_column` as a cell."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is past the limit of {MAX_BYTES // 10**6} MB for a table.")
        text = path.read_text(encoding="utf-8-sig")
        return _parse(path, text, known_column)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from error
    except csv.Error as error:
        raise InputError(
            f"{path} is not a valid CSV file ({error}). Look for a stray quotation mark."
        ) from error


def _parse(path: Path, text: str, known_column: str) -> Sheet:
    start, separator = _find_header(path, text, known_column)
    reader = csv.reader(io.StringIO(text.split("\n", start)[-1]), delimiter=separator, skipinitialspace=True)
    header = [cell.strip() for cell in next(reader)]
    rows, lines = [], []
    for raw in reader:
        cells, line = [cell.strip() for cell in raw], start + reader.line_num
        if not any(cells) or cells == header:
            continue
        if any(cells[len(header) :]) or any(header[len(cells) :]):
            raise InputError(
                f"{path}, line {line}: there are {len(cells)} cells under a header of {len(header)}. "
                "Look for a note below the table, a missing cell, or a decimal comma between commas."
            )
        rows.append((cells + [""] * len(header))[: len(header)])
        lines.append(line)
    if not rows:
        raise InputError(f"{path} has a header but no rows.")
    columns = {}
    for number, (name, column) in enumerate(zip(header, zip(*rows, strict=True), strict=True), 1):
        if name and name in columns:
            raise InputError(f'{path} has two columns named "{name}". Rename one.')
        if name or any(column):
            columns[name or f"Unnamed: {number}"] = list(column)
    sheet = Sheet(path, columns, lines, separator)
    for name, column_cells in columns.items():
        if _SUMMARY.fullmatch(column_cells[-1].rstrip(":")) and column_cells.count(column_cells[-1]) == 1:
            raise sheet.fault(-1, f'"{column_cells[-1]}" in column "{name}" marks a summary row. Delete it.')
    return sheet


def _find_header(path: Path, text: str, known_column: str) -> tuple[int, str]:
    widest: list[str] = []
    for number, line in enumerate(text.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN]):
        for separator in ",;\t|":
            cells = [
                cell.strip()
                for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            ]
            if known_column in cells and sum(map(bool, cells)) > 1:
                return number, separator
            widest = max(widest, list(filter(None, cells)), key=len)
    raise InputError(
        f'{path} has no header line with a column "{known_column}", between commas, semicolons or tabs. '
        + (suggest(known_column, widest[:30]) if widest else "The file is empty.")
    )
