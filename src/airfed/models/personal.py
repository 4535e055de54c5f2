"""Personal layers: the parameters and buffers that stay on their device."""

import fnmatch
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from airfed.core.errors import SettingError
from airfed.models.trainer import Trained, Trainer

Tables = Callable[[str], Any]
"""Gives the `DeviceTable` in which the devices keep the tensor of some name."""
_NAMES_SHOWN = 12


def matching(patterns: Iterable[str], names: Collection[str]) -> list[str]:
    """Return the names that match some pattern, and refuse a pattern that matches none."""
    found: set[str] = set()
    for pattern in patterns:
        own = {name for name in names if fnmatch.fnmatchcase(name, pattern)}
        if not own:
            layers = list(
                dict.fromkeys(f"{name.rpartition('.')[0]}.*" if "." in name else name for name in names)
            )
            if len(layers) > _NAMES_SHOWN:
                layers[_NAMES_SHOWN // 2 : -_NAMES_SHOWN // 2] = ["..."]
            raise SettingError(
                "training.personal",
                f'has the pattern "{pattern}", which matches no trained parameter or buffer. The model has: '
                f"{', '.join(layers)}.",
            )
        found |= own
    return [name for name in names if name in found]


class Personal:
    """A trainer works on all parameters. The algorithm and the link see only the shared ones."""

    def __init__(self, patterns: Iterable[str], trainer: Trainer) -> None:
        names = matching(patterns, [*trainer.shapes, *trainer.buffers])
        self._whole = trainer.initial_params
        self._buffers = {name: trainer.buffers[name] for name in names if name in trainer.buffers}
        self._spans: dict[str, tuple[slice, torch.Size]] = {}
        is_shared = torch.ones(len(self._whole), dtype=torch.bool)
        start = 0
        for name, shape in trainer.shapes.items():
            span = slice(start, start + shape.numel())
            start = span.stop
            if name in names:
                self._spans[name] = span, shape
                is_shared[span] = False
        self._shared = is_shared.nonzero()[:, 0].to(self._whole.device)

    def shared(self, whole: Float[Tensor, "*device whole"]) -> Float[Tensor, "*device param"]:
        return whole.index_select(-1, self._shared)

    def with_initial(self, shared: Float[Tensor, " param"]) -> Float[Tensor, " whole"]:
        return self._whole.index_copy(0, self._shared, shared)

    def with_zeros(self, shared: Float[Tensor, "device param"]) -> Float[Tensor, "device whole"]:
        return shared.new_zeros(len(shared), len(self._whole)).index_copy_(1, self._shared, shared)

    def models(
        self, shared: Float[Tensor, "device param"], devices: Int[np.ndarray, " device"], tables: Tables
    ) -> tuple[Float[Tensor, "device whole"], list[dict[str, Tensor]]]:
        """Return each device's parameters, and its personal buffers."""
        whole = self.with_zeros(shared)
        for name, (span, shape) in self._spans.items():
            whole[:, span] = (
                tables(name).read(devices, self._whole[span].view(shape)).reshape(len(devices), -1)
            )
        buffers = {name: tables(name).read(devices, first) for name, first in self._buffers.items()}
        return whole, [{name: rows[row] for name, rows in buffers.items()} for row in range(len(devices))]

    def keep(
        self, starts: Float[Tensor, "device whole"], trained: Trained, devices: np.ndarray, tables: Tables
    ) -> Trained:
        """Store the devices' own values, and return the rest."""
        for name, (span, shape) in self._spans.items():
            tables(name).write(devices, (starts[:, span] + trained.updates[:, span]).view(-1, *shape))
        for name in self._buffers:
            tables(name).write(devices, torch.stack([own[name] for own in trained.buffers]))
        buffers = list(filter(None, map(self._without_own, trained.buffers)))
        gradients = None if trained.gradients is None else self.shared(trained.gradients)
        return Trained(self.shared(trained.updates), trained.loss, buffers, gradients)

    def _without_own(self, buffers: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name: values for name, values in buffers.items() if name not in self._buffers}
