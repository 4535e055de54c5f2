"""A run's data and network, made again from its settings."""

from __future__ import annotations

import contextlib
import copy
import functools
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from airfed.core.component import ValidationContext
from airfed.core.errors import AirfedWarning, InputError
from airfed.core.files import locate
from airfed.core.kinds import Kinds
from airfed.core.streams import Streams, seeded
from airfed.data.dataset import Data, Dataset, Samples
from airfed.data.partitions import PARTITIONS
from airfed.data.splits import split
from airfed.experiments.experiment import DATA, Experiment
from airfed.models.catalogue import MODELS, Model, weights_seed
from airfed.store.state import OTHER_FROZEN_WEIGHTS

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Origin:
    """What is known of a run beside its files."""

    folder: Path | None = None
    """The experiment's, where its plug-in files are stored."""
    experiment: Experiment | None = None
    """With the user's own objects, if this process asked for the run."""

    def __reduce__(self) -> tuple[Any, ...]:
        # A run can be pickled, and the user's objects may not be.
        return Origin, (self.folder,)


class NotStored(InputError):
    """A part of the experiment was a Python object."""


@dataclass(frozen=True)
class Rebuilder:
    settings: Mapping[str, Any]
    si_settings: Mapping[str, Any]
    origin: Origin
    load: Callable[[Data], Dataset]
    """As the release that stored the run did it."""

    def dataset(self) -> Dataset:
        import torch

        self._require_same_partition()
        dataset = copy.deepcopy(self._dataset)
        dataset = replace(dataset, shares=split(self._data, dataset, Streams(self.settings["seed"])).shares)
        with contextlib.suppress(NotStored):
            dataset = self._model.arrange(dataset)
            network = self._network()
            with seeded(0):
                taken = self._model.input_type(network, dataset)
            dtype = torch.empty(0, dtype=taken).numpy().dtype
            return replace(dataset, train=_cast(dataset.train, dtype), test=_cast(dataset.test, dtype))
        return dataset

    def network(self, weights: Mapping[str, np.ndarray], frozen_checksum: int | None) -> nn.Module:
        """Return it in training mode. With a checksum, the `weights` lack the frozen ones."""
        import torch

        from airfed.models.frozen import checksum, frozen_weights

        network = self._network()
        frozen = {} if frozen_checksum is None else frozen_weights(network, changing=weights)
        try:
            network.load_state_dict(frozen | {name: torch.tensor(array) for name, array in weights.items()})
        except RuntimeError as error:
            raise InputError(f"The stored weights no longer fit the model's code. {error}") from error
        if frozen_checksum not in (None, checksum(frozen.values())):
            raise InputError(OTHER_FROZEN_WEIGHTS)
        return network

    @functools.cached_property
    def _model(self) -> Model:
        live = self.origin.experiment
        return live.model if live else self._component(MODELS, self.settings["model"])

    def _network(self) -> nn.Module:
        model = self._model
        if changed := _change_of(model, self.settings["model"]):
            warnings.warn(f"{changed} Its present form gets the weights.", AirfedWarning, stacklevel=5)
        with seeded(weights_seed(Streams(self.settings["seed"]))):
            network = model.build(self._dataset)
            model.materialize(network, self._dataset)
        return network

    @functools.cached_property
    def _data(self) -> Data:
        if self.origin.experiment:
            return self.origin.experiment.data
        table = dict(self.settings["data"])
        if stored := table.pop("partition", None):
            # The model needs only the samples.
            with contextlib.suppress(NotStored):
                table["partition"] = self._component(PARTITIONS, stored)
        return self._component(DATA, table)

    @functools.cached_property
    def _dataset(self) -> Dataset:
        dataset = self.load(self._data)
        if dataset.digest != self.si_settings["data"]["digest"]:
            raise InputError("The data have changed since the run, so they are not what it saw.")
        return dataset

    def _require_same_partition(self) -> None:
        stored = self.settings["data"].get("partition", {})
        if stored and not self.origin.experiment:
            partition = self._component(PARTITIONS, stored)
        else:
            partition = getattr(self._data, "partition", None)
        if changed := _change_of(partition, stored):
            raise InputError(f"{changed} So its split is not known.")

    def _component(self, kinds: Kinds, stored: Mapping[str, Any]) -> Any:
        kind = stored["kind"]
        if kind == "arrays" or not (kind in kinds.classes or ":" in kind):
            raise NotStored(
                f'The {kinds.role} "{kind}" came from Python, and is not stored. Call airfed.run again and '
                "take the run from its result; nothing is trained twice."
            )
        table = {key: value for key, value in stored.items() if key != "source"}
        return kinds.make(table, ValidationContext(self._folder))

    @property
    def _folder(self) -> Path:
        """The working directory serves where the runs have been moved away from their experiment."""
        folder = self.origin.folder
        is_there = folder and locate(self.settings["data"].get("path") or "", folder).exists()
        return folder if folder and is_there else Path.cwd()


def _change_of(part: Any, stored: Mapping[str, Any]) -> str:
    """Tell whether the code of a part differs from the digest that the run stored of it, if it stored one."""
    if "source" not in stored or part.identity().get("source") == stored["source"]:
        return ""
    return f'The code of "{part.kind}" has changed since the run, or the version of airfed or Python.'


def _cast(samples: Samples, dtype: np.dtype) -> Samples:
    return Samples(samples.inputs.astype(dtype, copy=False), samples.targets)
