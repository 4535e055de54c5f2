"""How the receiver makes one update of several, some of which may be forged.

The robust rules count all rows alike, as Flower's do, since an attacker could also lie about its samples.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from jaxtyping import Float
from pydantic import Field

from airfed.core.component import Component, Positive
from airfed.core.kinds import Kinds
from airfed.kernels.arrays import detached_like, on_host
from airfed.kernels.devices import upload
from airfed.links.delivery import rows_of, weighted_sum
from airfed.plugins.building import WithMethod
from airfed.plugins.plugin import Plugin

if TYPE_CHECKING:
    from torch import Tensor

_BLOCK_VALUES = 2**16
"""So many are worked on at a time, so that they stay in the cache."""
_MOST_ITERATIONS = 2_000
_SETTLED = 1e-9
_LEAST_DISTANCE = 1e-6
"""Over the rows' median norm. It keeps Weiszfeld's weights finite at a row, as in arXiv 1912.13445."""


class Mean(Component):
    """The mean by the devices' samples, which one attacker can move anywhere."""

    kind: Literal["mean"] = "mean"


class _Robust(Component):
    @property
    def fewest_rows(self) -> int:
        return 3


class Median(_Robust):
    """Each parameter's median; arXiv 1803.01498."""

    kind: Literal["median"] = "median"

    def combine(self, rows: Tensor, weights: Tensor) -> Tensor:
        return _mean_of_the_middle(rows, cut=(len(rows) - 1) // 2)


class TrimmedMean(_Robust):
    """Each parameter's mean without its largest and its smallest values; arXiv 1803.01498."""

    kind: Literal["trimmed-mean"] = "trimmed-mean"
    share: Annotated[Positive, Field(lt=0.5)] = 0.2
    """The share of the values that is cut from each end, rounded down. The default is Flower's."""

    @property
    def fewest_rows(self) -> int:
        return math.ceil(1 / self.share)

    def combine(self, rows: Tensor, weights: Tensor) -> Tensor:
        return _mean_of_the_middle(rows, cut=int(self.share * len(rows)))


class Krum(_Robust):
    """The one update that is closest to its n - f - 2 nearest among n; arXiv 1703.02757."""

    kind: Literal["krum"] = "krum"
    attackers: Annotated[int, Field(strict=True, ge=0)]
    """The number f of forged updates that it is to withstand. That takes 2f + 3 updates or groups."""

    @property
    def fewest_rows(self) -> int:
        return 2 * self.attackers + 3

    def combine(self, rows: Tensor, weights: Tensor) -> Tensor:
        products = _inner_products(rows)
        squares = products.diagonal()
        with np.errstate(invalid="ignore"):
            distances = squares + squares[:, None] - 2 * products
        neighbours = max(1, len(rows) - self.attackers - 2)
        # The nearest is the row itself.
        scores = np.sort(distances, axis=1)[:, 1 : neighbours + 1].sum(axis=1)
        return rows[np.where(np.isnan(scores), np.inf, scores).argmin()].clone()


class GeometricMedian(_Robust):
    """The point with the least sum of Euclidean distances to the updates; arXiv 1912.13445."""

    kind: Literal["geometric-median"] = "geometric-median"

    def combine(self, rows: Tensor, weights: Tensor) -> Tensor:
        """Weiszfeld's point is a weighted mean of the rows, so their inner products give its distances."""
        products = _inner_products(rows)
        is_finite = np.isfinite(products.diagonal())
        if is_finite.any() and not is_finite.all():
            rows = rows_of(rows, is_finite)
            products = products[np.ix_(is_finite, is_finite)]
        squares = products.diagonal()
        floor = _LEAST_DISTANCE**2 * np.median(squares) + 1e-200
        shares = np.full(len(rows), 1 / len(rows))
        for _ in range(_MOST_ITERATIONS):
            along = products @ shares
            inverses = np.maximum(squares - 2 * along + shares @ along, floor) ** -0.5
            before, shares = shares, inverses / inverses.sum()
            if not (abs(shares - before) > _SETTLED * shares).any():
                break
        return weighted_sum(rows, upload(shares, rows.device))


def _mean_of_the_middle(rows: Float[Tensor, "row param"], cut: int) -> Float[Tensor, " param"]:
    """Leave out each column's `cut` largest and smallest values. NaN counts as the largest."""
    middle = slice(cut, len(rows) - cut)
    if not rows.is_cpu:
        return rows.sort(dim=0).values[middle].mean(0)
    # NumPy sorts with vector instructions, which PyTorch does not.
    means = []
    for block in _blocks(rows):
        columns = on_host(block).T.copy()
        columns.sort(axis=1)
        means.append(columns[:, middle].mean(axis=1))
    return upload(np.concatenate(means), rows.device)


def _inner_products(rows: Float[Tensor, "row param"]) -> Float[np.ndarray, "row row"]:
    """In double precision, since a distance is the small difference of three of them."""
    products = rows.new_zeros(len(rows), len(rows)).double()
    for block in _blocks(rows) if rows.is_cpu else [rows]:
        exact = block.double()
        products.addmm_(exact, exact.T)
    return on_host(products)


def _blocks(rows: Float[Tensor, "row param"]) -> tuple[Tensor, ...]:
    return rows.split(max(256, _BLOCK_VALUES // len(rows)), dim=1)


class UserAggregator(Plugin):
    fewest_rows = 1

    def combine(self, rows: Tensor, weights: Tensor) -> Tensor:
        update = detached_like(self.target.combine(rows, weights), rows)
        if update.shape != rows.shape[1:]:
            raise ValueError(
                f"An aggregator must return one update of the shape {tuple(rows.shape[1:])}. It returned the "
                f"shape {tuple(update.shape)}."
            )
        return update


AGGREGATORS = Kinds(
    "aggregator",
    Mean,
    Median,
    TrimmedMean,
    Krum,
    GeometricMedian,
    plugin=WithMethod("combine", 2, UserAggregator),
)
