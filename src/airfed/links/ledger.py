"""What the shared steps keep beside a link, which hands on only its own memory."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from jaxtyping import Int, Shaped

if TYPE_CHECKING:
    from torch import Tensor

    from airfed.core.streams import Streams
    from airfed.links.beam_scheduling import Aim

_MARK = "kept by airfed"
"""A key (mark, part, name) in a run's memory is the ledger's, and the link never sees it."""


@dataclass
class Ledger:
    kept: dict[Any, Any] = field(default_factory=dict)
    """It is checkpointed with the link's memory. The other fields last one round."""
    metrics: dict[str, Any] = field(default_factory=dict)
    now: float | None = None
    """When the round's latest transmission ended [s]."""
    is_narrowed: bool = False
    """Whether scheduling or sparsification has been applied."""
    aim: Aim | None = None
    """That of a scheduler which chose by the beam."""
    noises: list[Streams] = field(default_factory=list)
    """The streams from which each reception drew its noise."""

    @classmethod
    def within(cls, memory: Mapping[Any, Any]) -> Self:
        return cls({key: value for key, value in memory.items() if _is_ledgers(key)})

    def read(self, part: str) -> dict[str, Any]:
        return {name: value for (_, owner, name), value in self.kept.items() if owner == part}

    def write(self, part: str, values: Mapping[str, Any]) -> None:
        """Replace all that a part has kept."""
        self.kept = {key: value for key, value in self.kept.items() if key[1] != part}
        self.kept |= {(_MARK, part, name): value for name, value in values.items()}

    def read_rows(
        self, part: str, devices: Int[np.ndarray, " device"], first: np.ndarray
    ) -> Shaped[np.ndarray, "device ..."]:
        """Return what each of these devices has kept, or else `first`."""
        return self._table(part, devices, first)[devices]

    def write_rows(
        self, part: str, devices: Int[np.ndarray, " device"], first: np.ndarray, rows: np.ndarray | int
    ) -> None:
        table = self._table(part, devices, first)
        table[devices] = rows
        self.write(part, {"rows": table})

    def _table(self, part: str, devices: np.ndarray, first: np.ndarray) -> np.ndarray:
        """Return a copy with a row for each stable id, since not every device takes part in every round."""
        before = self.read(part).get("rows", first[None])
        missing = max(0, devices.max() + 1 - len(before))
        return np.concatenate([before, first[None].repeat(missing, 0)])


def table_by_id(before: Any, like: Tensor, devices: np.ndarray, width: int) -> Tensor:
    """Return a copy of `before`, or zeros, with a row for each stable id up to the largest of `devices`.

    It has the type and the device of `like`.
    """
    import torch

    before = like.new_zeros(0, width) if before is None else torch.as_tensor(before).to(like)
    missing = max(0, devices.max() + 1 - len(before))
    return torch.cat([before, like.new_zeros(missing, width)])


def links_own(memory: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key: value for key, value in memory.items() if not _is_ledgers(key)}


def _is_ledgers(key: object) -> bool:
    return isinstance(key, tuple) and key[:1] == (_MARK,)
