"""Which experiment some runs belong to, and whether they are all of it."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from airfed.analysis.series import Series
from airfed.core.errors import AirfedWarning, InputError
from airfed.store.conclusions import named
from airfed.store.layout import Layout
from airfed.store.run import Run


@dataclass(frozen=True)
class ReportScope:
    layout: Layout = field(default_factory=Layout)
    is_of_one_call: bool = False
    """Whether these are the runs that one call asked for, beside which the folder may hold more."""
    picked: str = ""
    """The conditions of `where`."""
    conflict: str | None = None
    """Why no one experiment can be spoken of."""

    def where(self, conditions: Mapping[str, Any]) -> Self:
        text = ",".join(f"{key}={value}" for key, value in conditions.items())
        return replace(self, is_of_one_call=False, picked=f"{self.picked}-{text}")

    def report_name(self, series: Sequence[Series]) -> str:
        """Return a name that stays when seeds are added or figures are edited."""
        subject = sorted(repr((one.label, one.runs[0]._series_key)) for one in series)
        return named(self.layout.experiment + self.picked, [subject, self.picked])

    def require_baseline(self, runs: Sequence[Run], baseline: str | None) -> None:
        """Refuse to let the next case stand in for a first one that is missing."""
        stored = {run.case for run in runs}
        missing = [] if self.picked else [case for case in self.layout.cases if case not in stored]
        if missing and (baseline := baseline or self.layout.cases[0]) in missing:
            raise InputError(
                f'The baseline "{baseline}" has no stored run. Run the experiment again, or name another.'
            )
        for case in missing:
            warnings.warn(
                f'The case "{case}" has no stored run, and is left out.', AirfedWarning, stacklevel=4
            )
