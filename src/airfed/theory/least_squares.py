"""Rounds to converge on least squares: the swarm paper's Theorem 1, and an exact predictor."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

MAX_ROUNDS = 100_000
MAX_OPERATIONS = 2e10


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """The summed squared error ‖Xw - y‖² of data that are stored on several devices."""

    inputs: Float[np.ndarray, "sample param"]
    targets: Float[np.ndarray, " sample"]

    @functools.cached_property
    def solution(self) -> Float[np.ndarray, " param"]:
        """w*. Of several, the shortest, which is where descent from zero ends."""
        return np.linalg.lstsq(self.inputs, self.targets, rcond=None)[0]

    @functools.cached_property
    def gram(self) -> Float[np.ndarray, "param param"]:
        return self.inputs.T @ self.inputs

    @functools.cached_property
    def curvature(self) -> tuple[float, float]:
        """μ and U, the extreme eigenvalues of the mean loss's Hessian 2X'X/N. μ is 0 for singular data."""
        least, most = np.linalg.eigvalsh(2 * self.gram / len(self.targets))[[0, -1]]
        return (float(least) if least > 1e-13 * most else 0.0), float(most)

    @property
    def initial_loss(self) -> float:
        return float(self.targets @ self.targets)

    @property
    def initial_gap(self) -> float:
        """That of the model at zero, where learning starts."""
        return self.gap(np.zeros_like(self.solution))

    def gap(self, params: Float[np.ndarray, " param"]) -> float:
        """Return the summed squared error above its minimum."""
        error = params - self.solution
        return max(float(error @ self.gram @ error), 0.0)

    def update_maps(
        self, shares: Sequence[np.ndarray], rate: float, steps: int
    ) -> Float[np.ndarray, "device state state"]:
        """Return D_i, with which a device's full-batch steps change z = (w - w*, 1) by D_i z."""
        identity = np.eye(len(self.solution) + 1)
        maps = []
        for share in shares:
            x = self.inputs[share]
            step = identity.copy()
            step[:-1] -= 2 * rate / len(share) * x.T @ np.c_[x, x @ self.solution - self.targets[share]]
            maps.append(np.linalg.matrix_power(step, steps) - identity)
        return np.array(maps)


def theorem_rounds(arriving_share: float, condition: float, reduction: float) -> float:
    """Return φ of Zeng et al., eqs. (10) and (11), which is infinite if nothing arrives.

    `arriving_share` is Σ N_i P_i / N, `condition` is μ/U, and `reduction` is ε over the initial loss.
    """
    rate = arriving_share * condition
    if reduction >= 1 or rate >= 1:
        return float(reduction < 1)
    return float(math.ceil(math.log(reduction) / math.log1p(-rate))) if rate > 1e-15 else math.inf


@dataclass(frozen=True)
class WeightMoments:
    """The first two moments of the random weights a_i in the server's update Σ a_i Δ_i."""

    mean: Float[np.ndarray, " device"]
    product: Float[np.ndarray, "device device"]


class RandomRound:
    """A round z ← (I + Σ a_i D_i) z, as it acts on M = E[z z'].

    That needs only two moments of the weights a, and not all 2^I outcomes.
    """

    def __init__(self, maps: Float[np.ndarray, "device state state"], weights: WeightMoments) -> None:
        self._maps = maps
        self._mean_map = np.tensordot(weights.mean, maps, 1)
        self._paired = np.tensordot(weights.product, maps, 1).transpose(0, 2, 1)

    def __call__(self, moment: Float[np.ndarray, "state state"]) -> Float[np.ndarray, "state state"]:
        drift = self._mean_map @ moment
        moment = moment + drift + drift.T + (self._maps @ moment @ self._paired).sum(axis=0)
        # Rounding would seed an antisymmetric part, which this form of the step does not damp.
        return (moment + moment.T) / 2


def expected_gaps(problem: LeastSquares, maps: np.ndarray, weights: WeightMoments) -> Iterator[float]:
    """Yield the expected gap at the start and after each round, for a model that starts at zero."""
    start = np.append(-problem.solution, 1)
    moment = np.outer(start, start)
    after_a_round = RandomRound(maps, weights)
    while True:
        yield float(np.vdot(problem.gram, moment[:-1, :-1]))
        moment = after_a_round(moment)


@dataclass(frozen=True)
class Prediction:
    rounds: int | None
    """The first round whose expected gap meets the target."""
    floor: float | None
    """The gap at which learning settles: infinite if it diverges, and None if it had not settled."""
    followed: int
    """Rounds that were computed."""


def most_rounds(maps: np.ndarray) -> int:
    """Return how many rounds the predictor follows at most."""
    return min(MAX_ROUNDS, int(MAX_OPERATIONS / (maps.size * maps.shape[1])))


def predict(
    problem: LeastSquares, maps: np.ndarray, weights: WeightMoments, target: float | None
) -> Prediction:
    limit = most_rounds(maps)
    scale = problem.initial_gap
    reached = None
    previous = math.inf
    for index, gap in zip(range(limit + 1), expected_gaps(problem, maps, weights), strict=False):
        if reached is None and target is not None and gap <= target:
            reached = index
        if not gap <= 1e30 * max(scale, 1):
            return Prediction(reached, math.inf, index)
        if gap <= 1e-20 * scale or abs(gap - previous) <= 1e-11 * gap:
            return Prediction(reached, gap if gap > 1e-20 * scale else 0.0, index)
        previous = gap
    return Prediction(reached, None, limit)
