"""What `verify` has found."""

from dataclasses import dataclass, field
from typing import get_args

import pandas as pd

from airfed.bundles.agreement import Agreement
from airfed.core.text import counted


@dataclass(frozen=True)
class CheckedRun:
    run: str
    """Its case, swept values and seed."""
    agreement: Agreement
    metric: str
    bundled: float | None
    retrained: float | None
    """With `bundled`, the metric's final value."""
    tolerance: float | None
    reason: str | None


@dataclass(frozen=True)
class Verification:
    """How a bundle's runs compare with the same runs, trained again. `verify` returns it.

    Example:
        >>> import airfed
        >>> experiment = {"rounds": 2, "data": "mnist-5k", "model": "linear", "link": "ideal"}
        >>> results = airfed.run(experiment, out="results/mine", progress=False)
        >>> checked = airfed.verify(airfed.bundle("results/mine", "mine.zip"), progress=False)
        >>> checked.agreement, checked.faults, list(checked.table()["agreement"])
        ('equal bits', [], ['equal bits'])
        >>> print(checked)
        Equal bits: 1 of 1 run was trained again, and every metric of every round is the same.
    """

    faults: list[str]
    """A sentence for each file, data set or run that differs."""
    _checked: list[CheckedRun] = field(default_factory=list)
    _run_count: int = 0

    @property
    def agreement(self) -> Agreement:
        """The worst that was found: "equal bits", "within rounding" or "mismatch"."""
        if self.faults:
            return "mismatch"
        return max((run.agreement for run in self._checked), key=get_args(Agreement).index)

    def table(self) -> pd.DataFrame:
        """Return one row for each run that was trained again.

        It has the `run`, its `agreement`, the final value of a `metric` as `bundled` and as `retrained`, and
        the `reason` for a mismatch. Where the bits differ, `tolerance` is by how much rounding may move that
        value. A smaller change to the bundle would go unseen.
        """
        return pd.DataFrame(self._checked, columns=list(CheckedRun.__annotations__))

    def __str__(self) -> str:
        if self.faults:
            return "\n".join(["Mismatch:", *(f"  {fault}" for fault in self.faults)])
        verb = "was" if len(self._checked) == 1 else "were"
        sample = f"{len(self._checked)} of {counted(self._run_count, 'run')} {verb} trained again"
        if self.agreement == "equal bits":
            return f"Equal bits: {sample}, and every metric of every round is the same."
        return (
            f"Within rounding: {sample}. The bits differ, as they do on another processor or with other "
            "versions, but by no more than training makes of a rounding error."
        )
