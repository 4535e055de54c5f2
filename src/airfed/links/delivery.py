"""What a link hands to its receiver, and how far that is from the truth."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Bool, Float

from airfed.kernels.devices import upload
from airfed.links.costs import Cost, totals

if TYPE_CHECKING:
    from torch import Tensor

Memory = Mapping[Any, Any]


class DeviceMetrics(Mapping[str, Any]):
    """Metrics that stay on the run's device, with the totals of some costs.

    Looking one up gives a plain number, which makes a GPU wait. So links join them with `|`, and the loop
    reads all of a round's at once.
    """

    def __init__(self, unread: dict[str, Any], costs: tuple[Cost, ...] = ()) -> None:
        self.unread = unread
        self.costs = costs

    @classmethod
    def of(cls, metrics: Mapping[str, Any]) -> DeviceMetrics:
        return metrics if type(metrics) is cls else cls(dict(metrics))

    def __getitem__(self, name: str) -> Any:
        return as_number(self.unread[name] if name in self.unread else totals(self.costs)[name])

    def __contains__(self, name: object) -> bool:
        return name in self.unread or name in totals(self.costs)

    def __iter__(self) -> Iterator[str]:
        return iter(self.unread | totals(self.costs))

    def __len__(self) -> int:
        return len(self.unread | totals(self.costs))

    def __or__(self, other: Mapping[str, Any]) -> DeviceMetrics:
        other = self.of(other)
        return DeviceMetrics(self.unread | other.unread, self.costs or other.costs)

    def __ror__(self, other: Mapping[str, Any]) -> DeviceMetrics:
        return self.of(other) | self

    def __repr__(self) -> str:
        return repr(dict(self))


def as_number(value: Any) -> Any:
    """Return a tensor or an array as a plain number or list, and anything else as it is."""
    return value.tolist() if hasattr(value, "tolist") else value


@dataclass(frozen=True)
class Delivery:
    """What a link hands to its receiver.

    A link may return the bare update instead. All devices then count as arrived.

    Example:
        >>> from airfed import testing
        >>> from airfed.extend import Delivery
        >>> def only_even_ids(updates, weights, round_):
        ...     arrived = round_.devices % 2 == 0
        ...     update = weights[arrived] @ updates[arrived]
        ...     return Delivery(update, arrived, metrics={"arrivals": int(arrived.sum())})
        >>> testing.check_link(only_even_ids)
    """

    update: Float[Tensor, " param"]
    """[parameter], the estimate of the weighted sum of the updates."""
    arrived: Bool[np.ndarray, " device"]
    """[device], True for each device whose update counted."""
    metrics: Mapping[str, Any] = field(default_factory=dict)
    """Numbers to record for this round, by name. Each becomes a column of the run's metrics."""
    memory: Memory = field(default_factory=dict)
    """Named arrays of real numbers, which come back as the next `Round.memory`. They are checkpointed."""
    notes: tuple[str, ...] = ()
    """What the user should know to read the result. Each distinct note is kept once."""
    rows: Float[Tensor, "arrived param"] | None = None
    """[arrived, parameter], each update that arrived, as the receiver has it and without its weight. It is
    None where the receiver has only a sum, as on an analog link.
    """
    _error_free: Float[Tensor, " param"] | None = field(default=None, repr=False)

    @property
    def costs(self) -> tuple[Cost, ...]:
        """What was charged for it, by cause. `metrics` has the totals, such as `energy_j`."""
        return getattr(self.metrics, "costs", ())


def weighted_sum(updates: Float[Tensor, "device param"], weights: Tensor) -> Float[Tensor, " param"]:
    return in_type_of(updates, weights) @ updates


def in_type_of(updates: Tensor, weights: Tensor) -> Tensor:
    return weights if weights.dtype is updates.dtype else weights.to(updates.dtype)


def rows_of(updates: Float[Tensor, "device param"], arrived: np.ndarray) -> Float[Tensor, "arrived param"]:
    """It makes no copy where all have arrived."""
    [rows] = arrived.nonzero()
    return updates if len(rows) == len(arrived) else updates.index_select(0, upload(rows, updates.device))


def error_metrics(update: Tensor, error_free: Float[Tensor, " param"]) -> dict[str, Any]:
    """Return the metrics of the whole error, whatever its causes, against the update of a perfect channel."""
    if update.is_cpu:
        # On a small model, PyTorch's fixed costs would be a fifth of the round.
        return _error_on_host(update.numpy(force=True), error_free.numpy(force=True).astype(float))
    error_free = error_free.detach().double()
    error = (update.detach() - error_free).square().sum()
    # No error is none even where there was nothing to send.
    relative = error.where(error == 0, error / error_free.square().sum())
    return {"aggregation_error": relative, "snr_db": -10 * relative.log10()}


def _error_on_host(update: np.ndarray, error_free: np.ndarray) -> dict[str, float]:
    with np.errstate(all="ignore"):
        difference = update - error_free
        error = np.square(difference, out=difference).sum()
        relative = error and error / np.square(error_free, out=difference).sum()
        return {"aggregation_error": float(relative), "snr_db": float(-10 * np.log10(relative))}


def with_error(delivery: Delivery, error_free: Float[Tensor, " param"]) -> Delivery:
    metrics = DeviceMetrics.of(delivery.metrics) | error_metrics(delivery.update, error_free)
    return replace(delivery, metrics=metrics)
