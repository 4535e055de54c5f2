"""Which experiment some runs belong to, and whether they are all of it."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from airfed.core.digests import digest_of_json
from airfed.core.errors import AirfedWarning, InputError
from airfed.store.layout import Layout
from airfed.store.run import Run


@dataclass(frozen=True)
class Scope:
    layout: Layout = field(default_factory=Layout)
    is_of_one_call: bool = False
    """Whether these are the runs that one call asked for, beside which the folder may hold more."""
    picked: str = ""
    """The conditions of `where`, fit for a folder's name."""
    conflict: str | None = None
    """Why no one experiment can be spoken of."""

    def where(self, conditions: Mapping[str, Any]) -> Self:
        text = ",".join(f"{key}={value}" for key, value in conditions.items())
        readable = re.sub(r"[^\w.=,]+", "_", text)[:40]
        return replace(
            self, is_of_one_call=False, picked=f"{self.picked}-{readable}-{digest_of_json(text)[:4]}"
        )

    def require_baseline(self, runs: Sequence[Run], named: str | None) -> None:
        """Refuse to let the next case stand in for a first one that is missing."""
        stored = {run.case for run in runs}
        missing = [] if self.picked else [case for case in self.layout.cases if case not in stored]
        if missing and (baseline := named or self.layout.cases[0]) in missing:
            raise InputError(
                f'The baseline "{baseline}" has no stored run. Run the experiment again, or name another.'
            )
        for case in missing:
            warnings.warn(
                f'The case "{case}" has no stored run, and is left out.', AirfedWarning, stacklevel=4
            )
