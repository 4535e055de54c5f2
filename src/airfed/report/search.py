"""A finished search as data frames, a verdict, figures and a report."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from airfed.analysis.minima import as_row, attempts_frame, results_of
from airfed.report import latex, search_words
from airfed.store.searches import SearchRecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Search:
    """The minimum of one setting that meets a target, for each case, swept point and seed.

    `search` and `load_search` return it.

    Example:
        Devices that take more local steps need fewer rounds:

        >>> import airfed
        >>> experiment = {
        ...     "data": {"kind": "mnist-5k", "devices": 2},
        ...     "model": "linear",
        ...     "link": "ideal",
        ...     "cases": {"Many": {"training.local_steps": 20}, "Few": {"training.local_steps": 1}},
        ...     "sweep": {"seed": [0, 1]},
        ...     "search": {"lowest": "rounds", "values": [1, 20], "target": 0.7},
        ... }
        >>> found = airfed.search(experiment, progress=False)
        >>> found.table()[["case", "mean", "rank"]].values.tolist()
        [['Many', 1.0, 1], ['Few', 20.0, 2]]
        >>> len(found.attempts())
        6
        >>> print(found.verdict())
        The minimum number of rounds of Many for 70% test accuracy is 1.0.
        ...
        >>> "toprule" in found.latex()
        True
        >>> found.plot("least").savefig("rounds.pdf")
        >>> found.write_report().name
        'search.html'
    """

    def __init__(self, record: SearchRecord, folder: Path) -> None:
        self.folder = folder
        """Where its runs are stored, and where a report is written."""
        self._results = results_of(record)
        self.notes = search_words.caveats(self._results)
        """What a reader must know to trust the numbers, as a list of sentences."""
        self.errors = list(dict.fromkeys(error for result in self._results for error in result.errors))
        """The messages of the runs that failed."""

    def __repr__(self) -> str:
        return self.table(as_text=True).to_string(index=False)

    def table(self, *, as_text: bool = False) -> pd.DataFrame:
        """Return one row for each case and point, with the keys of `airfed search --json` as its columns.

        Args:
            as_text: Whether to give the ranking as `airfed search` prints it, in place of numbers.
        """
        if as_text:
            return search_words.whole_table(self._results)
        return pd.DataFrame(map(as_row, self._results))

    def attempts(self) -> pd.DataFrame:
        """Return one row for each run of the search, as `search.csv` holds them.

        A row has the value that was tried, how the run ended, and whether it `met` the target. Its `stage` is
        "tuning" or "reported".
        """
        return attempts_frame(self._results)

    def verdict(self) -> str:
        """Return a line of prose for each case: what it needs, and its gap to the baseline."""
        return "\n".join(search_words.sentences(self._results))

    def latex(self) -> str:
        """Return the minima, the gaps and the energies as a LaTeX `tabular`, for booktabs."""
        return latex.of_search(self._results)

    def plot(self, y: str | None = None, *, ax: Axes | None = None) -> Figure:
        """Plot each case's minimum, and what it spends there.

        Args:
            y: "least" (the minimum), "peak_power_w" or "energy_j" for that panel alone, one column wide.
                If left out, the minimum and the energy, and the peak power where the limits differ in kind.
            ax: Your own matplotlib axes, into which one panel is drawn.

        Returns:
            A matplotlib figure.
        """
        from airfed.report import search_figures

        return search_figures.plot_minima(self._results, y, ax)

    def write_report(self) -> Path:
        """Write `search.html`, `search.csv` and its figures into the folder, and return the page's path."""
        from airfed.report import search_page

        return search_page.write(self.folder, self._results)
