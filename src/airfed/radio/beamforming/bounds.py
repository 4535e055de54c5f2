"""Lower bounds that no beam can beat, each proved by a matrix that is positive definite.

With c = (d, r)/w for each device, any μ ≥ 0 and Y = diag(y) with

    S = blockdiag(I - G Y G^H, Y) - Σ μ c c^H ≻ 0

prove J ≥ Σ μ. This is the dual of the semidefinite relaxation. A barrier method never leaves that set, so
wherever it stops, the bound holds.
"""

import heapq
import itertools

import numpy as np
from jaxtyping import Float

from airfed.radio.beamforming.paths import Paths
from airfed.radio.beamforming.selection import gap

_TOLERANCE = 1e-6
_MOST_NEWTON_STEPS = 300
_MOST_RELAXATIONS = 300
_WORK_OF_ALL_RELAXATIONS = 3e8
"""In cubes of the number of unknowns. A large case gets fewer, and so a looser bound on D."""


def least_cost(paths: Paths, weights: Float[np.ndarray, " device"]) -> float:
    """Return a lower bound on J."""
    counted = weights > 0
    if not counted.any():
        return 0.0
    dual = _Dual(paths.of_devices(counted).levelled(), weights[counted])
    point = dual.first_point()
    # The optimum is at most the number of devices, in these units.
    weight = dual.rank / dual.devices
    for _ in range(_MOST_NEWTON_STEPS):
        try:
            step, decrement = dual.newton_step(point, weight)
        except np.linalg.LinAlgError:
            break
        point = dual.improved(point, step, weight)
        if decrement < 1:
            # On the central path, the optimum lies at most rank/weight higher.
            if dual.rank / weight < _TOLERANCE * dual.value(point):
                break
            weight *= 10
    # Rounding in the proof must not lift the bound above an optimum that reaches it.
    return dual.unit * dual.value(point) * (1 - 1e-10)


class _Dual:
    """S = fixed + Σ_i signs_i x[owners_i] v_i v_i^H, for the unknowns x = (μ, y)."""

    def __init__(self, paths: Paths, weights: np.ndarray) -> None:
        heard = paths.from_surface[0].any(0)
        from_surface = paths.from_surface[0][:, heard]
        gains = np.hstack([paths.direct[0, 0], paths.to_surface[0, 0][:, heard]])
        norms = np.linalg.norm(gains, axis=1)
        self.devices, size = gains.shape
        self.antennas, self.elements = from_surface.shape
        self.rank = size + self.devices
        self.unit = float((weights / norms).max() ** 2)
        self.prices = np.pad((weights / norms) ** 2 / self.unit, (0, self.elements))

        columns = np.pad(from_surface, ((0, self.elements), (0, 0)))
        self.vectors = np.asfortranarray(
            np.hstack([gains.T / norms, columns, np.eye(size)[:, self.antennas :]])
        )
        self.signs = np.repeat([-1.0, 1.0], [self.devices + self.elements, self.elements])
        self.owners = np.r_[np.arange(self.devices + self.elements), self.devices + np.arange(self.elements)]
        self.fixed = np.diag(np.arange(size) < self.antennas).astype(complex)

    def first_point(self) -> np.ndarray:
        """The vectors have unit norm, so these sums leave S at least y/2."""
        y = 1 / (2 * self.elements + 2)
        return np.repeat([y / (2 * self.devices), y], [self.devices, self.elements])

    def value(self, point: np.ndarray) -> float:
        return float(self.prices @ point)

    def newton_step(self, point: np.ndarray, weight: float) -> tuple[np.ndarray, float]:
        """Return the step for weight × Σ μ + log det S + Σ log μ, and the rise that it promises."""
        from scipy import linalg

        whitened = linalg.solve_triangular(self._factor(point), self.vectors, lower=True)
        gram = linalg.blas.zgemm(1, whitened, whitened, trans_a=2)
        inverses = np.pad(1 / point[: self.devices], (0, self.elements))
        slope = weight * self.prices + self._by_unknown(self.signs * gram.diagonal().real) + inverses
        by_vector = np.abs(gram) ** 2 * np.outer(self.signs, self.signs)
        curvature = self._by_unknown(self._by_unknown(by_vector).T) + np.diag(inverses**2)
        step = linalg.cho_solve(linalg.cho_factor(curvature), slope)
        return step, float(step @ slope)

    def improved(self, point: np.ndarray, step: np.ndarray, weight: float) -> np.ndarray:
        before = self._barrier(point)
        for length in 0.5 ** np.arange(40):
            moved = point + length * step
            if weight * length * self.value(step) + self._barrier(moved) > before:
                return moved
        return point

    def _barrier(self, point: np.ndarray) -> float:
        if not (point > 0).all():
            return -np.inf
        try:
            factor = self._factor(point)
        except np.linalg.LinAlgError:
            return -np.inf
        return float(2 * np.log(factor.diagonal().real).sum() + np.log(point[: self.devices]).sum())

    def _factor(self, point: np.ndarray) -> np.ndarray:
        """Cholesky's factor exists only if S is positive definite."""
        from scipy import linalg

        scaled = self.vectors * (self.signs * point[self.owners])
        # All products are SciPy's. Mixed with NumPy's, two pools of threads would wait for each other.
        return linalg.cholesky(self.fixed + linalg.blas.zgemm(1, scaled, self.vectors, trans_b=2), lower=True)

    def _by_unknown(self, by_vector: np.ndarray) -> np.ndarray:
        """Each y has two vectors."""
        total = by_vector[: self.devices + self.elements].copy()
        total[self.devices :] += by_vector[self.devices + self.elements :]
        return total


def least_gap_of_any_set(
    paths: Paths, weights: Float[np.ndarray, " device"], noise: float, reached: float
) -> float:
    """Return a lower bound on D, by branch and bound. `reached` is a D that some set and beam have.

    A branch has decided on the devices that need the most power. Those that it takes bound J, and those it
    leaves bound W.
    """
    needs = paths.least_costs(weights)
    usable = np.flatnonzero(np.isfinite(needs) & (weights > 0))
    order = usable[np.argsort(-needs[usable], kind="stable")]
    unknowns = len(order) + paths.direct.shape[3] + 2 * paths.elements
    relaxations = np.clip(_WORK_OF_ALL_RELAXATIONS // unknowns**3, 1, _MOST_RELAXATIONS)
    numbers = itertools.count()
    branches: list[tuple[float, int, np.ndarray, np.ndarray, float, float]] = []

    def add(taken: np.ndarray, open_: np.ndarray, share: float, cost: float) -> None:
        if len(taken) or len(open_):
            bound = float(gap(share, cost, noise))
            heapq.heappush(branches, (bound, next(numbers), taken, open_, share, cost))

    add(order[:0], order, weights[order].sum(), 0.0)
    while relaxations and branches[0][0] < reached and len(branches[0][3]):
        _, _, taken, open_, share, cost = heapq.heappop(branches)
        # To leave one of these out cannot beat what has been reached.
        is_needed = 4 * (1 - share + weights[open_]) ** 2 >= reached
        if not is_needed.any():
            is_needed[0] = True
            add(taken, open_[1:], share - weights[open_[0]], cost)
        taken = np.concatenate([taken, open_[is_needed]])
        add(taken, open_[~is_needed], share, max(cost, least_cost(paths.of_devices(taken), weights[taken])))
        relaxations -= 1
    return min(branches[0][0], reached)
