"""How a round begins and ends, for every caller of a link. Nothing else moves the run's clock."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from airfed.core.streams import Streams
from airfed.kernels.devices import read
from airfed.links.accounts import energy_parts, time_parts, with_losses
from airfed.links.costs import totals
from airfed.links.delivery import as_number
from airfed.links.round import Round
from airfed.links.scope import Log, Scope
from airfed.links.state import State
from airfed.radio.radio import Radio, require_room

_CLOCK = "run-clock"
_EXHAUSTED = "run-exhausted"


class Readings(NamedTuple):
    """The numbers of one round, on the host."""

    metrics: dict[str, Any]
    notes: tuple[str, ...]
    others: dict[str, Any]


def begin_round(seed: int, index: int, population: int, state: State, threads: int) -> Round:
    """Return the network's round, whose devices are all of the `population`."""
    radio_streams = Streams(seed).at("link", index)
    log = Log(index, radio_streams, float(state.data.get(_CLOCK, 0)), population)
    scope = Scope(log, Streams(seed).at("network", index), radio_streams)
    return Round(index, scope.streams, np.arange(population), {}, threads, None, state, scope)


def end_round(round_: Round, radio: Radio | None, others: Mapping[str, Any] | None = None) -> Readings:
    """Move the clock to the round's end, and read its tensors and the `others` with one transfer.

    `radio` is that of the experiment's link.
    """
    scope = round_._scope
    log = scope.log
    costs = with_losses(scope.costs)
    metrics = log.metrics | totals(costs)
    used = [cost.radio.settings for cost in scope.costs if cost.radio]
    own = [radio.settings] if radio else []
    if round_time := max([log.round_time, *(settings.round_time or 0 for settings in own + used)]):
        require_room(round_time, scope.now)
        metrics["time_s"] = float(round_time)
    elif "time_s" in metrics:
        metrics["time_s"] = scope.now
    if used and {settings.max_power for settings in used} != {settings.max_power for settings in own}:
        # Verdicts go by the limit, which the experiment's settings then do not tell.
        metrics["max_power_w"] = float(max(settings.max_power for settings in used))

    if "energy_j" in metrics:
        metrics |= energy_parts(costs)
    if "time_s" in metrics:
        metrics |= time_parts(costs, metrics["time_s"])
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
