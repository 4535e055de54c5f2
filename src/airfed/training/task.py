"""What is known of a learning job before it starts."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from airfed.theory.least_squares import LeastSquares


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
    rounds: int
    seed: int = 0
    target_gap: float | None = None
    descent: Descent | None = None
    participation: float = 1.0
    notes: tuple[str, ...] = ()
    """What the user should know of the data and the model."""
    count_operations: Callable[[], float] | None = None
    """Gives `operations`. It may run the model, so it waits until a link asks."""

    @property
    def operations(self) -> float:
        """Floating-point operations to train on one sample. An unknown model counts as dense layers."""
        return self.count_operations() if self.count_operations else 6 * self.parameters

    @property
    def effort(self) -> float:
        return float(self.rounds) * sum(self.processed) * self.parameters
