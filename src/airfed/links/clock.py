"""How a round begins and ends, for every caller of a link. Nothing else moves the run's clock."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from airfed.core.streams import Streams
from airfed.kernels.devices import read
from airfed.links.costs import totals
from airfed.links.delivery import as_number
from airfed.links.round import Round
from airfed.links.scope import Log, Scope
from airfed.links.state import State
from airfed.radio.radio import require_room

_CLOCK = "clock"
_EXHAUSTED = "exhausted"


class Readings(NamedTuple):
    """The numbers of one round, on the host."""

    metrics: dict[str, Any]
    notes: tuple[str, ...]
    others: dict[str, Any]


def begin_round(
    seed: int, index: int, devices: Int[np.ndarray, " device"], state: State, threads: int
) -> Round:
    streams = Streams(seed).at("link", index)
    log = Log(index, streams, start=float(state.data.get(_CLOCK, 0)))
    return Round(index, streams, devices, {}, threads, None, state, Scope(log))


def end_round(round_: Round, others: Mapping[str, Any] | None = None) -> Readings:
    """Move the clock to the round's end, and read its tensors and the `others` with one transfer."""
    scope = round_._scope
    log = scope.log
    metrics = log.metrics | totals(scope.costs)
    if "time_s" in metrics:
        metrics |= _times(scope)
        round_.state[_CLOCK] = (log.start or 0) + metrics["time_s"]
    if log.is_exhausted:
        round_.state[_EXHAUSTED] = True
    numbers = read({"metrics": metrics, "notes": log.notes, "others": dict(others or {})})
    return Readings(
        {name: as_number(value) for name, value in numbers["metrics"].items()},
        tuple(note for note, holds in numbers["notes"].items() if holds),
        numbers["others"],
    )


def is_exhausted(state: State) -> bool:
    return _EXHAUSTED in state


def _times(scope: Scope) -> dict[str, float]:
    """A radio's `round_time` is the whole round, from one start to the next."""
    round_time = max((cost.radio.settings.round_time or 0 for cost in scope.costs if cost.radio), default=0)
    if not round_time:
        return {"time_s": scope.elapsed}
    require_room(round_time, scope.elapsed)
    uplink = totals([cost for cost in scope.costs if cost.cause == "uplink"])
    return {"uplink_time_s": uplink.get("time_s", 0.0), "time_s": float(round_time)}
