"""The adapter for the user's own network."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from airfed.core.component import ValidationContext
from airfed.core.streams import seeded
from airfed.data.dataset import Dataset
from airfed.plugins.blame import blaming
from airfed.plugins.building import Draft, call
from airfed.plugins.plugin import Plugin
from airfed.training.task import ModelFacts

if TYPE_CHECKING:
    import torch
    from torch import nn

_tried: dict[object, ModelFacts] = {}
"""The points of a sweep share the trial of their model."""


@dataclass(frozen=True, eq=False)
class UserModel(Plugin):
    """Any `nn.Module`, or a class or function that makes one from the table's other keys."""

    is_copied: bool = True
    """Whether it gives the same tensors or modules again, so that each use needs a deep copy."""
    command: str = ""
    """The token of its command. A later one tries it anew, since not all that it uses is in its name."""

    @classmethod
    def make(cls, kind: Any, settings: Mapping[str, Any], context: ValidationContext) -> UserModel:
        from torch import nn

        from airfed.models.contents import share_state

        draft = Draft(kind, settings, context)
        given = draft.given
        if isinstance(given, nn.Module):
            draft.refuse_settings()
            return replace(draft.finish(cls, given), command=context.token)
        if not callable(given):
            raise draft.refusal("must be an nn.Module, or a function that makes one.")
        network = draft.construct()
        if not isinstance(network, nn.Module):
            raise draft.refusal(f"must return an nn.Module, not a {type(network).__name__}.")
        # Its layers and weights may come from a file, so the network that it builds is named too.
        model = draft.finish(cls, given, network)
        return replace(model, is_copied=share_state(network, draft.construct()), command=context.token)

    def build(self, dataset: Dataset) -> nn.Module:
        from airfed.models.contents import copy_of, give_buffers_own_memory

        network = copy_of(self._given()) if self.is_copied else self._given()
        # A network may freeze some of its layers in `train()`, and need not return itself from there.
        network.cpu().train()
        give_buffers_own_memory(network)
        return network

    def examine(self, dataset: Dataset, batches: Collection[int] = ()) -> ModelFacts:
        from airfed.models.trial import try_out

        data = dataset.digest, dataset.classes, dataset.scaled_bytes, dataset.input_names
        key = self.command, self.kind, self.naming.digest, data, 1 in batches
        if key not in _tried:
            if self.is_copied:
                self._require_true_copies()
            _tried[key] = try_out(self.kind, lambda: self.build(dataset), dataset, batches)
        return _tried[key]

    def arrange(self, dataset: Dataset) -> Dataset:
        """The user's network gets the data as they are."""
        return dataset

    def input_type(self, network: nn.Module, dataset: Dataset) -> torch.dtype:
        from airfed.models.calling import take_named_inputs
        from airfed.models.probing import input_type

        with take_named_inputs(network, dataset.input_names):
            return input_type(network, dataset)

    def materialize(self, network: nn.Module, dataset: Dataset) -> None:
        from airfed.models.calling import take_named_inputs
        from airfed.models.probing import shape_lazy_layers

        dtype = self.input_type(network, dataset)
        with blaming(self.kind), take_named_inputs(network, dataset.input_names):
            shape_lazy_layers(network, dataset, dtype)

    def count_operations(self, facts: ModelFacts, dataset: Dataset, batch: int) -> float:
        from airfed.models.probing import measure_operations, ready

        with seeded(0):
            network = ready(self.build(dataset), dataset, facts)
            return measure_operations(self.kind, network, dataset, batch, facts.input_type)

    def _given(self) -> nn.Module:
        from torch import nn

        if isinstance(self.target, nn.Module):
            return self.target
        return call(self.kind, self.target, self.settings, self.folder)

    def _require_true_copies(self) -> None:
        from airfed.models.contents import lost_in_a_copy
        from airfed.models.trial import refusal, refuse_ties

        with seeded(0):
            network = self._given()
        refuse_ties(self.kind, network)
        if loss := lost_in_a_copy(network):
            raise refusal(
                self.kind,
                f"{loss}. Each run needs a copy, since the network or a part of it exists already. Give a "
                "function that builds all of it anew, with a clone of any tensor from outside.",
            )
