"""Which parameters of an update are sent. Error feedback around it keeps the others for later."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Literal, Protocol

import numpy as np
from jaxtyping import Bool, Float
from pydantic import Field

from airfed.core.component import Component, Positive
from airfed.core.kinds import Kinds
from airfed.core.streams import Streams
from airfed.kernels.devices import upload
from airfed.links.base import Link
from airfed.links.delivery import Delivery
from airfed.links.state import DeviceTable
from airfed.plugins.building import WithMethod
from airfed.plugins.plugin import Plugin

if TYPE_CHECKING:
    from torch import Tensor

    from airfed.links.round import Round

OWN_MASKS_DO_NOT_ADD_UP = (
    "gives each device parameters of its own, but signals that add up in the air must carry the same ones. "
    'Use one mask for all, such as "random", or the link "digital".'
)
_NOTHING = "In some rounds link.sparsify left nothing to send."
_COLUMNS_CHANGE = (
    "Under link.sparsify, the columns of the updates stand for other parameters in each round. If the "
    "link's memory or state has a value for each parameter, it must place them by round_.mask."
)


class Sparsifier(Protocol):
    def count(self, parameters: int) -> int | None:
        """Return how many of them each device sends, if that is known before the run."""

    def select(self, owed: Float[Tensor, "device param"], streams: Streams) -> Bool[Tensor, "#device param"]:
        """Mark what is sent: [param] for all devices alike, or [device, param]."""


class Dense(Component):
    """Every parameter is sent."""

    kind: Literal["none"] = "none"

    def count(self, parameters: int) -> int:
        return parameters

    def select(self, owed: Tensor, streams: Streams) -> Tensor:
        return owed.new_ones(owed.shape[1]).bool()


class _Share(Component):
    kind: str
    share: Annotated[Positive, Field(le=1)]
    """The share of the model's parameters that is sent in a round. At least one parameter is."""

    def count(self, parameters: int) -> int:
        return max(1, round(self.share * parameters))


class TopK(_Share):
    """Each device sends its largest values, and says which they are."""

    kind: Literal["top-k"] = "top-k"

    def select(self, owed: Tensor, streams: Streams) -> Tensor:
        largest = owed.abs().topk(self.count(owed.shape[1]), sorted=False).indices
        return owed.new_zeros(owed.shape).bool().scatter_(1, largest, True)


class RandomMask(_Share):
    """All devices send the same random parameters, which a shared seed names at no cost."""

    kind: Literal["random"] = "random"

    def select(self, owed: Tensor, streams: Streams) -> Tensor:
        parameters = owed.shape[1]
        mask = np.zeros(parameters, bool)
        mask[streams.generator().choice(parameters, self.count(parameters), replace=False)] = True
        return upload(mask, owed.device)


class UserSparsifier(Plugin):
    def count(self, parameters: int) -> None:
        return None

    def select(self, owed: Tensor, streams: Streams) -> Tensor:
        import torch

        mask = torch.as_tensor(self.target.select(owed.clone(), streams), device=owed.device)
        if mask.dtype != torch.bool or mask.shape not in (owed.shape, owed.shape[1:]):
            raise ValueError(
                f"A sparsifier must return booleans of the shape {tuple(owed.shape[1:])} for all devices, or "
                f"{tuple(owed.shape)}. It returned {mask.dtype} of the shape {tuple(mask.shape)}."
            )
        return mask


SPARSIFIERS = Kinds("sparsifier", Dense, TopK, RandomMask, plugin=WithMethod("select", 2, UserSparsifier))


@dataclass(frozen=True)
class Sparsified:
    """A link around a link that then gets only the selected values. It withholds the others."""

    link: Link
    sparsifier: Sparsifier

    def send(self, updates: Tensor, weights: Tensor, round_: Round) -> tuple[Delivery, Tensor]:
        if not updates.numel():
            return self.link.aggregate(updates, weights, round_), updates
        streams = Streams(round_.streams.seed).at("sparsify", round_.index, *round_.path)
        mask = self.sparsifier.select(updates, streams)
        if mask.ndim == 2:
            delivery = self.link.aggregate(updates * mask, weights, replace(round_, mask=mask))
        else:
            delivery = self._send_columns(mask, updates, weights, round_)
        return delivery, updates * ~mask

    def _send_columns(self, mask: Tensor, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        columns = updates[:, mask]
        outer = round_.mask
        of_model = outer.masked_scatter(outer, mask) if outer is not None and outer.ndim == 1 else mask
        delivery = self.link.aggregate(columns, weights, replace(round_, mask=of_model))
        round_.note(_NOTHING, when=not columns.numel())
        has_arrays = any(not isinstance(value, DeviceTable) for value in delivery.memory.values())
        widths = {getattr(value, "shape", ())[-1:] for value in round_.state.values()}
        keeps_columns = columns.shape[1] < len(mask) and columns.shape[1:] in widths
        round_.note(_COLUMNS_CHANGE, when=has_arrays or keeps_columns)

        def widened(values: Tensor) -> Tensor:
            return values.new_zeros(*values.shape[:-1], len(mask)).masked_scatter_(mask, values)

        rows = None if delivery.rows is None else widened(delivery.rows)
        return replace(delivery, update=widened(delivery.update), rows=rows)
