"""Reading a table as people and spreadsheets save it: the clean result, or an error that names the cause."""

import array
import csv
import itertools
import operator
import re
from collections.abc import Iterator, MutableSequence
from pathlib import Path
from typing import TextIO

from airfed.core.errors import InputError
from airfed.data.sheet import Column, Sheet
from airfed.data.table_headers import check_against_rows, find_header

MAX_BYTES = 200_000_000
UNNAMED = "Unnamed: "
"""Starts the name of a column that has none, as it does in pandas."""

_CELLS_IN_A_BLOCK = 2**15
_FEWEST_ROWS_IN_A_BLOCK = 32
_SUMMARY = re.compile(r"(grand |sub)?totals?|sum|mean|average", re.IGNORECASE)


def read_sheet(path: Path, known_column: str) -> Sheet:
    """Read a delimited file. The header is the first line that has `known_column` as a cell."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is past the limit of {MAX_BYTES // 10**6} MB for a table.")
        with path.open(encoding="utf-8-sig") as file:
            return _parse(path, file, known_column)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from error
    except csv.Error as error:
        raise InputError(
            f"{path} is not a valid CSV file ({error}). Look for a stray quotation mark."
        ) from error


def _parse(path: Path, file: TextIO, known_column: str) -> Sheet:
    header = find_header(path, file, known_column)
    reader = csv.reader(file, delimiter=header.separator, skipinitialspace=True)
    names = [cell.strip() for cell in next(reader)]
    # Joined files repeat their header. But 0,1,2 is an ordinary row of data too.
    repeated_header = None if header.is_all_numbers else names
    lines: MutableSequence[int] = array.array("I")

    def rows() -> Iterator[list[str]]:
        for raw in reader:
            cells = list(map(str.strip, raw))
            if any(cells) and cells != repeated_header:
                line = header.line - 1 + reader.line_num
                lines.append(line)
                yield cells if len(cells) == len(names) else _fit(cells, names, f"{path}, line {line}")

    columns = _into_columns(rows(), len(names))
    if not lines:
        raise InputError(f"{path} has a header but no rows.")
    sheet = Sheet(path, _by_name(path, names, columns), lines, header.separator)
    check_against_rows(header, sheet)
    _refuse_summary_row(sheet)
    return sheet


def _fit(cells: list[str], names: list[str], where: str) -> list[str]:
    """Return a row as wide as the header. The two may differ only by empty cells at their ends."""
    if any(cells[len(names) :]) or any(names[len(cells) :]):
        raise InputError(
            f"{where}: there are {len(cells)} cells under a header of {len(names)}. "
            "Look for a note below the table, a missing cell, or a decimal comma between commas."
        )
    missing = len(names) - len(cells)
    return cells[: len(names)] + [""] * missing


def _into_columns(rows: Iterator[list[str]], width: int) -> list[Column]:
    columns = [Column() for _ in range(width)]
    rows_in_a_block = max(_FEWEST_ROWS_IN_A_BLOCK, _CELLS_IN_A_BLOCK // width)
    while block := list(itertools.islice(rows, rows_in_a_block)):
        for column, cells in zip(columns, zip(*block, strict=True), strict=True):
            column.extend(cells)
    return columns


def _by_name(path: Path, names: list[str], columns: list[Column]) -> dict[str, Column]:
    """Name the columns, and leave out those that have neither a name nor any content."""
    named = {}
    for number, (written, column) in enumerate(zip(names, columns, strict=True), 1):
        if not (written or any(column)):
            continue
        name = written or f"{UNNAMED}{number}"
        if name in named:
            raise InputError(f'{path} has two columns named "{name}". Rename one.')
        named[name] = column
    return named


def _refuse_summary_row(sheet: Sheet) -> None:
    for name, column in sheet.columns.items():
        last = column.last()
        if _SUMMARY.fullmatch(last.rstrip(":")) and operator.countOf(column, last) == 1:
            raise sheet.fault(-1, f'"{last}" in column "{name}" marks a summary row. Delete it.')
