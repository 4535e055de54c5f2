"""What is known of a learning job before it starts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from airfed.theory.least_squares import LeastSquares

if TYPE_CHECKING:
    import torch


class Activations(NamedTuple):
    """The memory that one sample takes in a network, in bytes."""

    saved: float = 0
    """For the backward pass."""
    widest: float = 0
    """In one tensor."""

    @property
    def in_evaluation(self) -> float:
        return 4 * self.widest

    @property
    def evaluation_batch(self) -> int:
        """How many samples `one-by-one` evaluates at once: as many as take 256 MB, up to 250."""
        return int(np.clip(2**28 // (self.in_evaluation or 1), 1, 250))


@dataclass(frozen=True)
class ModelFacts:
    """What a model is on some data. The built-in ones know it, and a trial finds it for the user's."""

    parameters: int
    """The trained values, which cross the link. A run's own facts leave out its personal layers."""
    buffer_values: int = 0
    """The other values that training changes, such as BatchNorm's statistics."""
    takes_indices: bool = False
    """Whether the inputs are integers that it needs as such, or casts to such, as tokens are."""
    input_type: torch.dtype | None = None
    """If it is not given, that of the weights."""
    is_lazy: bool = False
    """Whether its first forward pass gives some tensors their shapes."""
    changing: frozenset[str] = frozenset()
    """The buffers and frozen parameters that it was seen to change."""
    needs_one_thread: bool = False
    """Whether its copies would disturb each other."""
    keeps_records: bool = False
    """Whether an attribute piles up as it runs, as a counter or a list of activations does."""
    takes_channels_last: bool = False
    """Whether it computes the same if its convolutions return that layout, which a `view` may forbid."""
    value_bytes: int = 4
    """Of one parameter."""
    personal_parameters: int = 0
    frozen_bytes: int = 0
    activations: Activations = Activations()  # noqa: RUF009
    obstacle: str | None = None
    """What is known to keep it off the fast path. It completes "The model ..."."""
    input_names: tuple[str, ...] = ()
    """The keywords under which it takes its inputs, if any."""
    returns_logits: bool = False
    """Whether its scores come in an object, under `logits`."""


@dataclass(frozen=True, eq=False)
class Descent:
    """Plain full-batch gradient descent on least squares, whose course can be predicted."""

    problem: LeastSquares
    shares: list[np.ndarray]
    rate: float
    steps: int


@dataclass(frozen=True)
class Task:
    samples: tuple[int, ...]
    """N_i, held by each device."""
    processed: tuple[int, ...]
    """Samples that each device works through in a round."""
    features: int
    parameters: int
    """The values in each device's message: those of the model, unless the algorithm sends others."""
    rounds: int
    seed: int = 0
    target_gap: float | None = None
    descent: Descent | None = None
    participation: float = 1.0
    count_operations: Callable[[], float] | None = None
    """Gives `operations`. It may run the model, so it waits until a link asks."""
    buffer_values: int = 0
    """What each device sends beside its update."""
    message_ratio: float = 1
    """The size of a message over that of the model."""
    broadcast_ratio: float = 1
    """The same for what the server sends to the devices."""
    server_receives: bool = True
    """If not, the receivers stand elsewhere, and the gains to the server tell nothing."""

    @property
    def operations(self) -> float:
        """Floating-point operations to train on one sample. An unknown model counts as dense layers."""
        return self.count_operations() if self.count_operations else 6 * self.parameters

    @property
    def effort(self) -> float:
        return float(self.rounds) * sum(self.processed) * self.parameters
