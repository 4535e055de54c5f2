"""What passes between the training loop and the store."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

Status = Literal["unfinished", "completed", "diverged", "exhausted", "failed"]
RESULTS: tuple[Status, ...] = ("completed", "diverged", "exhausted")
"""A run with one of these is never trained further."""
OTHER_FROZEN_WEIGHTS = (
    "The model now gets other frozen weights than this run had. A run does not store them, so the model's "
    "code, its pretrained file and PyTorch's random numbers must be the same."
)
Row = dict[str, Any]
"""The metrics of one round."""


@dataclass(frozen=True)
class Checkpoint:
    """All that a run needs to go on. Randomness has an address, so there is no generator to save."""

    round: int
    """Rounds done."""
    model: dict[str, np.ndarray]
    state: dict[str, np.ndarray]
    """The leaves of the state tree, by their paths."""
    first_loss: float
    """The first training loss, against which divergence is judged."""
    frozen_checksum: int | None = None
    """Of the frozen weights, if the model has any. They are left out of `model`, and are built again."""

    @property
    def size(self) -> int:
        """In bytes."""
        return sum(array.nbytes for array in (*self.model.values(), *self.state.values()))


@dataclass(frozen=True)
class Segment:
    """Some rounds of one run."""

    rows: list[dict[str, Any]]
    checkpoint: Checkpoint
    status: Status
    notes: tuple[str, ...]
    hardware: dict[str, str]
    """What it ran on, to be kept beside the versions."""
    trainer: str
    trainer_reason: str | None = None
    opened: dict[str, str] = field(default_factory=dict)
    """The digests of the files that plug-ins read, by path."""


@dataclass(frozen=True)
class Failure:
    """Why a run cannot go on. The other runs of its sweep do."""

    reason: str
