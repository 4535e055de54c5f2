"""The cells of a table in memory, and their reading as numbers."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from airfed.core.errors import InputError, suggest

_LARGEST = 1e100
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_TO_PLAIN = {
    ".": str.maketrans({"−": "-"}),
    # Beside a decimal comma, a point separates thousands, and so must not pass.
    ",": str.maketrans({"−": "-", ",": ".", ".": "?"}),
}
_BETWEEN_CELLS = "\r"
"""No cell holds it, since a file is read with all its line ends turned into line feeds."""

GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
"""A number such as 1,234, whose mark may be a decimal mark or a thousands separator."""


def is_number(cell: str) -> bool:
    """Tell whether a cell is a number, with either decimal mark."""
    return bool(_NUMBER.fullmatch(cell.replace(",", ".").replace("−", "-")))


class Column:
    """Cells, packed into one string for each block of rows. A string each would take 50 bytes more."""

    def __init__(self) -> None:
        self._blocks: list[str] = []

    def extend(self, cells: Sequence[str]) -> None:
        self._blocks.append(_BETWEEN_CELLS.join(cells))

    def __iter__(self) -> Iterator[str]:
        for block in self._blocks:
            yield from block.split(_BETWEEN_CELLS)

    def last(self) -> str:
        return self._blocks[-1].rpartition(_BETWEEN_CELLS)[-1]

    def holds_text(self, text: str) -> bool:
        """Tell quickly whether `text` is part of any cell."""
        return any(text in block for block in self._blocks)

    def row_of(self, cell: str) -> int:
        """Return the first row that holds `cell`."""
        return next(row for row, other in enumerate(self) if other == cell)


@dataclass(frozen=True)
class Sheet:
    path: Path
    columns: dict[str, Column]
    lines: Sequence[int]
    """The line of the file that each row came from."""
    separator: str

    def __len__(self) -> int:
        return len(self.lines)

    def fault(self, row: int, reason: str) -> InputError:
        return InputError(f"{self.path}, line {self.lines[row]}: {reason}")

    def column(self, name: str) -> Column:
        """Return a column, which must have no empty cell."""
        if name not in self.columns:
            raise InputError(f'{self.path} has no column "{name}". {suggest(name, self.columns)}')
        column = self.columns[name]
        if "" in column:
            raise self.fault(
                column.row_of(""), f'the cell in column "{name}" is empty. Fill it in, or delete the row.'
            )
        return column

    def numbers(self, names: list[str], decimal: str) -> Float[np.ndarray, "row column"]:
        values = np.empty((len(self), len(names)))
        for index, name in enumerate(names):
            values[:, index] = np.fromiter(self._numbers_in(name, decimal), float, len(self))
        return values

    def _numbers_in(self, name: str, decimal: str) -> Iterator[float]:
        to_plain = _TO_PLAIN[decimal]
        for row, cell in enumerate(self.column(name)):
            text = cell.translate(to_plain)
            number = float(text) if _NUMBER.fullmatch(text) else np.inf
            if abs(number) >= _LARGEST:
                raise self.fault(
                    row,
                    f'"{cell[:40]}" in column "{name}" is not a plain finite number with the decimal mark '
                    f'"{decimal}" and no thousands separator. Correct it, or leave the column out with '
                    "data.features.",
                )
            yield number

    def decimal_mark(self, names: list[str]) -> str:
        """Return the mark of the first number that leaves no doubt about it."""
        doubt = None
        for column in map(self.column, names):
            if not (column.holds_text(",") or column.holds_text(".")):
                continue
            for row, cell in enumerate(column):
                has_comma = "," in cell
                has_point = "." in cell
                if not GROUPED.fullmatch(cell):
                    if has_comma != has_point and is_number(cell):
                        return "," if has_comma else "."
                elif doubt is None and (has_comma or self.separator == ";"):
                    doubt = self.fault(
                        row,
                        f'"{cell}" may hold a decimal mark or a thousands separator. Set data.decimal to '
                        '"." or ",".',
                    )
        if doubt:
            raise doubt
        return "."
