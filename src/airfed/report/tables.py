"""The table of outcomes, as numbers and as text, and the CSV file."""

import collections
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from airfed.analysis.series import Series, mean_and_margin
from airfed.core.text import as_number, as_text
from airfed.store.folder import Run

_QUANTITY = re.compile(r"[+-][\d.]+(e[+-]?\d+)? [A-Za-zμ/]+")


@dataclass(frozen=True)
class Goal:
    """The metric that measures learning, and the value that counts as reached."""

    metric: str
    target: float | None

    @classmethod
    def choose(cls, series: Sequence[Series], target: float | None) -> "Goal":
        """Without a target, take the experiment's gap, or 95% of the best accuracy rounded down to 5%."""
        runs = [run for one in series for run in one.runs]
        if any("loss_gap" in run.final for run in runs):
            gaps = (run.settings["training"].get("target_gap") for run in runs)
            return cls("loss_gap", target or next(filter(None, gaps), None))
        if not any("test_accuracy" in run.final for run in runs):
            for metric in ("test_loss", "loss"):
                if any(metric in run.final for run in runs):
                    return cls(metric, target)
        best = max((run.final.get("test_accuracy") or 0 for run in runs), default=0)
        learnt = best > 0.2
        return cls("test_accuracy", target or (math.floor(0.95 * best * 20) / 20 if learnt else None))

    def first_round(self, run: Run) -> int | None:
        """Return the first evaluated round at which a run meets the target."""
        if self.target is None:
            return None
        sign = 1 if self.metric == "test_accuracy" else -1
        values = ((row["round"], row.get(self.metric)) for row in run.rows)
        return next(
            (at for at, value in values if value is not None and sign * value >= sign * self.target), None
        )


def outcomes(series: Sequence[Series], goal: Goal) -> pd.DataFrame:
    return pd.DataFrame([_outcome(one, goal) for one in series])


def _outcome(series: Series, goal: Goal) -> dict[str, Any]:
    finals = [run.final.get(goal.metric) for run in series.pooled]
    diverged = sum(run.status == "diverged" for run in series.runs)
    reached = [at for run in series.runs if (at := goal.first_round(run))]
    row: dict[str, Any] = {"series": series.label, "seeds": len(series.runs), "pooled": len(finals)}
    row |= {"diverged": diverged, "outcome": _statuses(series)}
    row[goal.metric], row["margin"] = mean_and_margin(finals)
    if goal.metric == "test_accuracy":
        row["accuracy_with_diverged_as_zero"], _ = mean_and_margin(finals + [0.0] * diverged)
    row |= {"target": goal.target, "reached_target": len(reached)}
    row["rounds_to_target"], row["rounds_margin"] = mean_and_margin(reached)
    if goal.metric == "loss_gap" and goal.target and len(series.pooled) > 1:
        # The predictor speaks of the round at which the mean gap crosses, not of the mean of those rounds.
        mean = series.mean_curve("round", goal.metric)
        row["mean_reaches_target"] = mean["x"][mean["y"] <= goal.target].min()
    snr = [value for run in series.runs for line in run.rows if (value := line.get("snr_db")) is not None]
    seconds = [run.seconds_per_round for run in series.runs if run.seconds_per_round]
    return row | {"snr_db": _median(snr), "seconds_per_round": _median(seconds)}


def _median(values: list[float]) -> float:
    return float(np.median(values)) if values else math.nan


def _statuses(series: Series) -> str:
    ends = collections.defaultdict(list)
    for run in series.runs:
        ends[run.status].append(run.rounds)
    words = []
    for status, rounds in sorted(ends.items()):
        count = f"{len(rounds)} " if len(series.runs) > 1 else ""
        span = str(min(rounds)) if min(rounds) == max(rounds) else f"{min(rounds)}-{max(rounds)}"
        words.append(
            f"{count}{status} " + (f"{span} rounds" if status == "completed" else f"at round {span}")
        )
    return "; ".join(words)


def as_words(table: pd.DataFrame, goal: Goal) -> pd.DataFrame:
    """Return the table of outcomes as people read it."""
    accuracy = goal.metric == "test_accuracy"
    scale, form = (100, ".1f") if accuracy else (1, ".3g")
    rows = table.to_dict("records")
    words = {"Series": table["series"], "Outcome": table["outcome"]}
    words["Accuracy (%)" if accuracy else goal.metric.replace("_", " ").capitalize()] = [
        _interval(scale * row[goal.metric], scale * row["margin"], form) + _among(row["pooled"], row["seeds"])
        for row in rows
    ]
    if accuracy and ((table["diverged"] > 0) & (table["pooled"] > 0)).any():
        words["With diverged as 0"] = [
            as_number(100 * row["accuracy_with_diverged_as_zero"], form) for row in rows
        ]
    if goal.target is not None:
        words[f"Rounds to {scale * goal.target:g}{'%' * accuracy}"] = [
            _interval(row["rounds_to_target"], row["rounds_margin"], ".0f" if row["seeds"] == 1 else ".1f")
            + _among(row["reached_target"], row["seeds"])
            for row in rows
        ]
    if "mean_reaches_target" in table:
        words["Mean gap gets there"] = [as_number(value, ".0f") for value in table["mean_reaches_target"]]
    if table["snr_db"].notna().any():
        words["SNR (dB)"] = [as_number(value, ".1f") for value in table["snr_db"]]
    words["s/round"] = [as_number(value, ".2g") for value in table["seconds_per_round"]]
    return pd.DataFrame(words)


def _interval(mean: float, margin: float, form: str) -> str:
    return as_number(mean, form) + ("" if math.isnan(margin) else f" ± {margin:{form}}")


def _among(count: int, seeds: int) -> str:
    return f" ({count} of {seeds})" if 0 < count < seeds else ""


def as_csv(frame: pd.DataFrame) -> bytes:
    """Return CSV in which no text can turn into a spreadsheet formula."""
    texts = {
        name: frame[name].map(_inert, na_action="ignore") for name in frame.select_dtypes(exclude="number")
    }
    return frame.assign(**texts).rename(columns=_inert).to_csv(index=False).encode()


def _inert(value: Any) -> Any:
    if isinstance(value, int | float):
        return value
    text = as_text(value)
    dangerous = text.lstrip().startswith(("=", "+", "-", "@")) and not _QUANTITY.fullmatch(text)
    return f"'{text}" if dangerous else text
