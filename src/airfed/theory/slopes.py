"""The predictor's gaps with their derivatives by the chances to arrive, for a solver.

Each step keeps what it computed, and turns the slope by its result into the slope by its input. So all
derivatives together cost about as much as the gaps themselves.
"""

import math
from collections.abc import Iterator
from typing import Protocol

import numpy as np
from jaxtyping import Float

from airfed.theory.arrivals import Arrivals
from airfed.theory.least_squares import LeastSquares, RandomRound, WeightMoments

_LOG_STEP = 0.45
_SETTLED = 1e-9
_DIVERGED = 1e30
_MOST_STATES_TO_LEAP = 10


class Weights(Protocol):
    """The server's weights under some chances to arrive."""

    moments: WeightMoments

    def slope(self, by_moments: WeightMoments) -> Float[np.ndarray, "state device"]:
        """Turn a function's slope by the moments into its slope by `Arrivals.success`."""


class FixedWeights:
    """a_i = C_i ρ_i. If `unbiased`, each is divided by its device's chance to arrive."""

    def __init__(self, arrivals: Arrivals, shares: Float[np.ndarray, " device"], *, unbiased: bool) -> None:
        self._arrivals = arrivals
        self._unbiased = unbiased
        self._chance = np.maximum(arrivals.likelihood @ arrivals.success, 1e-12)
        self._weights = shares / self._chance if unbiased else shares
        self.moments = arrivals.fixed_weights(self._weights)

    def slope(self, by_moments: WeightMoments) -> Float[np.ndarray, "state device"]:
        alone, together, paired = _coefficients(by_moments, self._weights)
        slope = alone + together + 2 * self._arrivals.success @ paired
        if self._unbiased:
            by_log_weight = by_moments.mean * self.moments.mean
            by_log_weight += 2 * (by_moments.product * self.moments.product).sum(axis=1)
            slope -= by_log_weight / self._chance
        return self._arrivals.likelihood[:, None] * slope


class RenormalisedWeights:
    """The weights of `Arrivals.renormalised`, by the same integral over t, to about eight digits."""

    def __init__(self, arrivals: Arrivals, samples: Float[np.ndarray, " device"]) -> None:
        self._samples = samples
        log_t = np.arange(np.log(1e-9 / samples.sum()), np.log(25 / samples.min()), _LOG_STEP)
        self._t = np.exp(log_t)[:, None, None]
        self._decay = np.exp(-self._t * samples)
        success = np.minimum(arrivals.success, 1 - 1e-12)
        self._either = 1 - success + success * self._decay
        self._chance = success * self._decay / self._either
        everyone = self._either.prod(axis=-1, keepdims=True)
        self._mass = _LOG_STEP * self._t * arrivals.likelihood[:, None] * everyone

        first = (self._mass * self._chance).reshape(-1, len(samples))
        second = (self._t * self._mass * self._chance).reshape(-1, len(samples))
        product = second.T @ self._chance.reshape(-1, len(samples))
        np.fill_diagonal(product, second.sum(axis=0))
        self.moments = WeightMoments(samples * first.sum(axis=0), np.outer(samples, samples) * product)

    def slope(self, by_moments: WeightMoments) -> Float[np.ndarray, "state device"]:
        alone, together, paired = _coefficients(by_moments, self._samples)
        linear = alone + self._t * together
        from_others = self._t * (self._chance @ paired)
        integrand = ((linear + from_others) * self._chance).sum(axis=-1, keepdims=True)
        through_mass = integrand * (self._decay - 1) / self._either
        through_chance = (linear + 2 * from_others) * self._decay / self._either**2
        return (self._mass * (through_mass + through_chance)).sum(axis=0)


def _coefficients(by_moments: WeightMoments, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return what multiplies each chance in the mean and on the product's diagonal, and each pair of them."""
    paired = by_moments.product * np.outer(scale, scale)
    together = paired.diagonal().copy()
    np.fill_diagonal(paired, 0)
    return by_moments.mean * scale, together, paired


class Course:
    """The expected gap over at most `rounds` rounds. It ends early once it settles, or falls to `until`."""

    def __init__(
        self, problem: LeastSquares, maps: np.ndarray, weights: WeightMoments, rounds: int, until: float = 0
    ) -> None:
        self._maps = maps
        self._weights = weights
        self._gram = np.zeros(maps.shape[1:])
        self._gram[:-1, :-1] = problem.gram
        error = np.append(-problem.solution, 1)
        start = problem.initial_gap
        self._least = max(1e-20 * start, 1e-300)
        for moments in _orbits(maps, weights, np.outer(error, error), rounds):
            gaps = np.maximum(moments.reshape(len(moments), -1) @ self._gram.ravel(), self._least)
            has_settled = np.abs(gaps[1:] - gaps[:-1]) <= _SETTLED * gaps[1:]
            ends = np.flatnonzero(has_settled | (gaps[1:] <= until) | (gaps[1:] > _DIVERGED * start))
            if len(ends):
                gaps = gaps[: ends[0] + 2]
                break
        self._moments = moments
        self.gaps = gaps

    def log_gap(self, rounds: np.ndarray | float) -> np.ndarray:
        """Return ln gap. Between two rounds it is linear, and past the last it is constant."""
        return np.interp(rounds, np.arange(len(self.gaps)), np.log(self.gaps))

    def slope(self, rounds: float) -> WeightMoments:
        """Return the derivative of `log_gap` by the two moments of the weights."""
        rounds = min(rounds, len(self.gaps) - 1)
        last = math.ceil(rounds)
        # The adjoint of a round is a round with the maps transposed.
        *_, backwards = _orbits(self._maps.transpose(0, 2, 1), self._weights, self._gram, last)
        by_later_moment = np.zeros((last, *self._gram.shape))
        for end, share in ((last, 1 - last + rounds), (last - 1, last - rounds)):
            if self.gaps[end] > self._least:
                by_later_moment[:end] += share / self.gaps[end] * backwards[:end][::-1]

        over_rounds = ([0, 2], [0, 1])
        earlier = self._moments[:last]
        by_mean_map = np.tensordot(by_later_moment, earlier, over_rounds)
        by_paired_map = [
            np.tensordot(np.tensordot(by_later_moment, one, 1), earlier, over_rounds) for one in self._maps
        ]
        product = np.tensordot(by_paired_map, self._maps, ([1, 2], [1, 2]))
        return WeightMoments(2 * np.tensordot(self._maps, by_mean_map), (product + product.T) / 2)


def _orbits(
    maps: np.ndarray, weights: WeightMoments, start: np.ndarray, rounds: int
) -> Iterator[Float[np.ndarray, "round state state"]]:
    """Yield a matrix as it is at first and after each round: twice as many each time, and at last all."""
    states = len(start)
    orbit = start[None]
    if states <= _MOST_STATES_TO_LEAP:
        leap = _as_one_matrix(maps, weights)
        while len(orbit) <= rounds:
            later = orbit[: rounds + 1 - len(orbit)].reshape(-1, states**2) @ leap.T
            orbit = np.concatenate([orbit, later.reshape(-1, states, states)])
            yield orbit
            leap = leap @ leap
    else:
        after_a_round = RandomRound(maps, weights)
        moments = [start]
        while len(moments) <= rounds:
            for _ in range(min(len(moments), rounds + 1 - len(moments))):
                moments.append(after_a_round(moments[-1]))
            yield np.array(moments)


def _as_one_matrix(maps: np.ndarray, weights: WeightMoments) -> np.ndarray:
    """Return a round as it acts on the flattened moment. Its powers leap over many rounds at once."""
    identity = np.eye(maps.shape[1])
    mean_map = np.tensordot(weights.mean, maps, 1)
    left = np.array([identity + mean_map, identity, *maps])
    right = np.array([identity, mean_map, *np.tensordot(weights.product, maps, 1)])
    return np.tensordot(left, right, (0, 0)).swapaxes(1, 2).reshape(identity.size, -1)
