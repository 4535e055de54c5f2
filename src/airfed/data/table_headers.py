"""Finding a table's header below any title rows, without taking a row of data for it."""

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from airfed.core.errors import InputError, suggest
from airfed.core.memory import require_memory
from airfed.data.sheet import Sheet, is_number

_WITHIN_LINES = 50
_SEPARATORS = ",;\t|"
_BYTES_A_COLUMN = 600
_CURE = "Give the file a first line that names its columns, and set data.target to one of these names."


@dataclass(frozen=True)
class Header:
    line: int
    """Counted from one."""
    separator: str
    names: list[str]
    """The cells of the line that are not empty."""

    @property
    def holds_numbers(self) -> bool:
        return any(map(is_number, self.names))

    @property
    def is_all_numbers(self) -> bool:
        return all(map(is_number, self.names))

    @property
    def counts_columns(self) -> bool:
        """Whether its numbers go up in ones from 0 or 1, as pandas names the columns of an array."""
        numbers = list(filter(is_number, self.names))
        countings = (range(first, first + len(numbers)) for first in (0, 1))
        return any(numbers == list(map(str, counting)) for counting in countings)


def find_header(path: Path, file: TextIO, known_column: str) -> Header:
    """Return the first line that has `known_column` as a cell, and leave the file at its start."""
    above: list[str] = []
    widest: list[str] = []
    for number in range(1, _WITHIN_LINES + 1):
        start = file.tell()
        line = file.readline()
        columns = max(map(line.count, _SEPARATORS)) + 1
        require_memory(
            columns * _BYTES_A_COLUMN, f"The {columns:,} columns of {path}", "Write one sample a line."
        )
        for separator in _SEPARATORS:
            names = _filled_cells(line, separator)
            if known_column in names and len(names) > 1:
                header = Header(number, separator, names)
                _check_against_lines_above(path, header, above)
                file.seek(start)
                return header
            widest = max(widest, names, key=len)
        above.append(line)
    raise InputError(
        f'{path} has no header line with a column "{known_column}", between commas, semicolons or tabs. '
        + _advice(known_column, widest)
    )


def _advice(known_column: str, widest_line: list[str]) -> str:
    if not widest_line:
        return "The file is empty."
    if all(map(is_number, widest_line)):
        return _CURE
    for name in widest_line:
        if name.casefold() == known_column.casefold():
            return f'Letter case matters: write data.target = "{name}".'
    return suggest(known_column, widest_line[:30])


def _filled_cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells if cell.strip()]


def _check_against_lines_above(path: Path, header: Header, above: list[str]) -> None:
    if header.is_all_numbers and not header.counts_columns:
        raise InputError(
            f"{path}, line {header.line}: a line of nothing but numbers is no header, though it holds the "
            f"name of data.target. {_CURE}"
        )
    if not header.holds_numbers:
        return
    # Title rows are narrower than the table, so a line that is as wide may be the table's own.
    for number, line in enumerate(above, 1):
        if len(_filled_cells(line, header.separator)) >= len(header.names):
            raise InputError(
                f"{path}, line {header.line}: this is the first line with the name of data.target, but it "
                f"may be a row of data: it holds numbers, and line {number} is as wide. If it is the "
                f"header, delete the lines above it. If not: {_CURE}"
            )


def check_against_rows(header: Header, sheet: Sheet) -> None:
    """Refuse a header such as `5.1,3.5,setosa`, whose numbers stand beside a name that comes again."""
    if header.counts_columns or not header.holds_numbers:
        return
    for name in header.names:
        if not is_number(name) and name in sheet.columns.get(name, ()):
            raise InputError(
                f'{sheet.path}, line {header.line}: this is no header, since it holds numbers and "{name}" '
                f"comes again in its column. {_CURE}"
            )
