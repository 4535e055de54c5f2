"""A paper's claim, what was measured, and the rules that turn one into a verdict on the other."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from airfed.analysis.intervals import mean_and_margin
from airfed.report.designs import Design
from airfed.report.results import Results

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Verdict = Literal["holds", "fails", "inconclusive"]

# In points of accuracy. Both are our assumptions.
ONE_SEED_MARGIN = 2.0
LEAST_GAIN = 0.1


@dataclass(frozen=True)
class Claim:
    claim: str
    verdict: Verdict
    measured: str

    @classmethod
    def of_cases(cls, claim: str, preface: str, cases: Mapping[str, tuple[Verdict, str]]) -> Claim:
        """A claim about several cases fails with any one, and holds only with all."""
        verdicts = {verdict for verdict, _ in cases.values()}
        parts = []
        for name, (verdict, text) in cases.items():
            parts.append(f"{name}: {text} ({verdict})" if len(verdicts) > 1 else f"{name}: {text}")
        return cls(claim, all_of(verdicts), f"{preface}. {'; '.join(parts)}")

    def undecided(self) -> Claim:
        """Return what a quick run measured, with no verdict on the claim or on its cases."""
        measured = re.sub(r" \((holds|fails|inconclusive)\)", "", self.measured)
        return Claim(self.claim, "inconclusive", f"Not decided by a quick run. {measured}")


@dataclass(frozen=True)
class Lab:
    """What a reproduction may ask for. Each function takes a bundled experiment and overrides."""

    run: Callable[[str, Mapping[str, Any]], Results]
    design: Callable[[str, Mapping[str, Any]], list[Design]]
    quick: bool


@dataclass(frozen=True)
class Findings:
    figure: Figure
    basis: str
    """The data, rounds and seeds behind the verdicts."""
    claims: list[Claim]
    is_settled: bool = False
    """Whether a quick version is known to give the verdicts of the full one."""


def verdict_of(true: Any) -> Verdict:
    return "holds" if true else "fails"


def all_of(verdicts: Iterable[Verdict]) -> Verdict:
    given = set(verdicts)
    return "fails" if "fails" in given else "inconclusive" if "inconclusive" in given else "holds"


@dataclass(frozen=True)
class Difference:
    """Points of accuracy by which one setting beats another, paired by seed."""

    mean: float
    margin: float
    """Half of the 95% interval, or NaN for one seed."""

    @classmethod
    def between(cls, first: np.ndarray, second: np.ndarray) -> Difference:
        return cls(*mean_and_margin(first - second))

    def __str__(self) -> str:
        return f"{self.mean:+.2f}" + ("" if math.isnan(self.margin) else f" ± {self.margin:.2f}")

    @property
    def reach(self) -> float:
        return ONE_SEED_MARGIN if math.isnan(self.margin) else self.margin

    def is_gain(self) -> tuple[Verdict, str]:
        if self.mean - self.reach > 0:
            return "holds", str(self)
        return "fails" if self.mean + self.reach < LEAST_GAIN else "inconclusive", str(self)

    def is_within(self, points: float) -> tuple[Verdict, str]:
        if abs(self.mean) + self.reach <= points:
            return "holds", str(self)
        return "fails" if abs(self.mean) - self.reach > points else "inconclusive", str(self)
