"""A finished search as data frames, a verdict, figures and a report."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from airfed.analysis.needs import as_frame, attempts_frame, needs_of
from airfed.report import latex, search_words
from airfed.store.searches import SearchRecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Search:
    """The least value of one setting that meets a target, for each case, swept point and seed."""

    def __init__(self, record: SearchRecord, folder: Path) -> None:
        self.folder = folder
        self._needs = needs_of(record)
        self.notes = search_words.caveats(self._needs)
        """What a reader must know to trust the numbers."""
        self.errors = list(dict.fromkeys(error for need in self._needs for error in need.errors))
        """Of the runs that failed."""

    def __repr__(self) -> str:
        return self.table(as_text=True).to_string(index=False)

    def table(self, *, as_text: bool = False) -> pd.DataFrame:
        """Return one row for each case and point, with the keys of `airfed search --json` as its columns."""
        return search_words.whole_table(self._needs) if as_text else as_frame(self._needs)

    def attempts(self) -> pd.DataFrame:
        """Return one row for each run of the search, those for tuning among them."""
        return attempts_frame(self._needs)

    def verdict(self) -> str:
        """Return a line of prose for each case: what it needs, and its gap to the baseline."""
        return "\n".join(search_words.sentences(self._needs))

    def latex(self) -> str:
        """Return the least values, the gaps and the energies as a LaTeX `tabular`, for booktabs."""
        return latex.of_search(self._needs)

    def plot(self, y: str | None = None, *, ax: Axes | None = None) -> Figure:
        """Plot what each case needs, and the energy that it spends there.

        Args:
            y: "least" or "energy_j" for that panel alone, at a column's width.
            ax: Draw one panel into these axes.

        Example:
            >>> airfed.search("ranking").plot("least").savefig("power.pdf")
        """
        from airfed.report import search_figures

        return search_figures.plot_needs(self._needs, y, ax)

    def write_report(self) -> Path:
        """Write `search.html`, `search.csv` and its figures into the folder, and return the page's path."""
        from airfed.report import search_page

        return search_page.write(self.folder, self._needs)
