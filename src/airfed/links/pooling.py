"""The mean and the metrics of a whole round, from those of its several receivers or transmissions."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from airfed.core.groups import grouped
from airfed.kernels.arrays import is_tensor
from airfed.links.costs import TOTALS
from airfed.links.delivery import Delivery, error_metrics

if TYPE_CHECKING:
    from torch import Tensor

    from airfed.links.round import Round

_COUNTS = "arrivals", "late", "port_switches", "buffer_uses", "spoiled_groups"


def pool_metrics(round_: Round, scopes: Sequence[Round], *, keep: bool = False) -> None:
    """Record the metrics of some scopes under their plain names, as a round with one receiver has them.

    Counts are added up and lists are joined. Other numbers are averaged, and `snr_db` follows from the mean
    `aggregation_error`.

    Args:
        round_: The round that made the scopes.
        scopes: Those whose metrics are pooled.
        keep: Whether each scope's own metrics stay too.

    Example:
        >>> import airfed
        >>> from airfed import extend
        >>> def two_halves(parts, model, round_):
        ...     halves = [round_.scope("first"), round_.scope("second")]
        ...     for load, half in enumerate(halves):
        ...         half.record(load=load)
        ...     extend.pool_metrics(round_, halves)
        ...     return model
        >>> changes = {"network": two_halves, "cases": {}, "seed": 0, "rounds": 1}
        >>> airfed.run("quickstart", changes, progress=False).runs[0].rows[0]["load"]
        0.5
    """
    metrics = round_._scope.log.metrics
    depth = len(round_.path) + 1
    paths = {scope.path for scope in scopes if len(scope.path) == depth}
    split = {name: name.split("/") for name in metrics}
    own = {name: "/".join(words[depth:]) for name, words in split.items() if tuple(words[:depth]) in paths}
    found = grouped(
        (plain, metrics[name] if keep else metrics.pop(name)) for name, plain in own.items() if plain
    )
    pooled = {name: _pooled(name, values) for name, values in found.items() if name not in TOTALS}
    if "aggregation_error" in pooled:
        error = pooled["aggregation_error"]
        with np.errstate(divide="ignore"):
            pooled["snr_db"] = -10 * (error.log10() if is_tensor(error) else float(np.log10(error)))
    round_._scope.record(pooled)


def _pooled(name: str, values: list[Any]) -> Any:
    if all(isinstance(value, list) for value in values):
        return list(itertools.chain(*values))
    if not all(is_tensor(value) or isinstance(value, int | float) for value in values):
        return values
    return sum(values) if name.rpartition("/")[2] in _COUNTS else sum(values) / len(values)


def mean_of_arrived(deliveries: Sequence[Delivery], samples: Sequence[np.ndarray]) -> Tensor:
    """Return the mean of all that arrived. `samples` are those of each delivery's devices."""
    arrived = [own[one.arrived].sum() for one, own in zip(deliveries, samples, strict=True)]
    return _weighted_mean([one.update for one in deliveries], arrived)


def record_error_of_mean(
    deliveries: Sequence[Delivery], samples: Sequence[np.ndarray], round_: Round
) -> None:
    """Errors partly cancel in the mean, so only its error can be compared with that of a single upload."""
    if any("aggregation_error" in one.metrics for one in deliveries):
        error_free = _weighted_mean([one._error_free for one in deliveries], [own.sum() for own in samples])
        round_.record(**error_metrics(mean_of_arrived(deliveries, samples), error_free))


def _weighted_mean(rows: list[Any], counts: list[int]) -> Tensor:
    terms = [row * float(count / max(sum(counts), 1)) for row, count in zip(rows, counts, strict=True)]
    return sum(terms[1:], terms[0])
