"""The convergence bounds of FAir-FL (arXiv 2503.03054): Theorem 1, Lemma 1 and Theorem 2.

The theorems take e^-τ as the chance that a subcarrier passes. Under the paper's own channel that chance is
e^(-τ²), which `true_pass=True` puts in its place.
"""

import math
from dataclasses import dataclass

import numpy as np

from airfed.core.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Constants:
    """A problem and its link, in SI units. The defaults are those of the bundled MNIST experiment."""

    smoothness: float
    """κ; (A1)."""
    gradient_variance: float
    """σ²; (A2)."""
    heterogeneity: float
    """δ²; (A4)."""
    initial_gap: float
    """L(θ¹) - L(θ*)."""
    max_power: float
    learning_rate: float = 0.1
    rounds: int = 100
    devices: int = 20
    local_steps: int = 5
    parameters: int = 44_426
    subcarriers: int = 64
    noise_power: float = 1e-8
    threshold: float = 0.003
    ports: int = 1
    aperture: float = 0.5

    def __post_init__(self) -> None:
        may_be_zero = ("gradient_variance", "heterogeneity", "initial_gap", "noise_power", "aperture")
        for name, value in vars(self).items():
            if not (0 < value < math.inf or (value == 0 and name in may_be_zero)):
                raise InputError(f"{name} = {value!r} must be a finite number above zero.")


@dataclass(frozen=True)
class Bound:
    value: float
    """The right-hand side. It bounds nothing unless `applies`."""
    step_limit: float
    """The learning rate below which the result was proved."""
    applies: bool


def theorem_1(c: Constants, inverse_gains: float, *, true_pass: bool = False) -> Bound:
    """Bound the mean of ‖∇L‖² over the rounds; eq. (30).

    `inverse_gains` is the mean over rounds of Σ_n E[γ^-2], the sum being over a round's symbols.
    """
    passing = _pass_chance(c, true_pass)
    progress = c.learning_rate * passing * c.local_steps
    value = 8 * c.initial_gap / (progress * c.rounds) + 32 * _spread(c) * (_local_reach(c) + 1 / passing)
    value += 4 * c.smoothness * c.noise_power * c.subcarriers * inverse_gains / progress
    limit = passing / (32 * c.smoothness * c.devices * c.local_steps)
    return Bound(value, limit, c.learning_rate < limit)


def lemma_1(c: Constants, squared_gradient: float) -> Bound:
    """Bound E[γ^-2] in a round that starts with E‖∇L‖² = `squared_gradient`; eq. (36)."""
    scale = 8 * (c.learning_rate * c.local_steps) ** 2 * c.devices * c.subcarriers * _omega(c)
    spread = c.gradient_variance + c.devices * c.heterogeneity + squared_gradient
    limit = 1 / (2 * math.sqrt(2) * c.smoothness * c.local_steps)
    return Bound(scale * spread / (c.max_power * c.threshold**2), limit, c.learning_rate <= limit)


def theorem_2(c: Constants, *, true_pass: bool = False) -> Bound:
    """Bound the mean of ‖∇L‖² over the rounds, from the constants alone."""
    passing, symbols = _pass_chance(c, true_pass), math.ceil(c.parameters / c.subcarriers)
    noise = c.noise_power * c.subcarriers**2 * symbols * _omega(c) / (c.max_power * c.threshold**2)
    value = 16 * c.initial_gap / (c.learning_rate * passing * c.local_steps * c.rounds)
    value += 64 * _spread(c) * (_local_reach(c) + (1 + noise) / passing)
    limit = passing / (c.smoothness * c.devices * c.local_steps * max(64 * noise, 32))
    return Bound(value, limit, c.learning_rate < limit)


def _pass_chance(c: Constants, true_pass: bool) -> float:
    return max(math.exp(-(c.threshold**2 if true_pass else c.threshold)), 1e-300)


def _local_reach(c: Constants) -> float:
    return c.learning_rate * c.smoothness * c.local_steps


def _spread(c: Constants) -> float:
    """Return (c₁ + c₂)/32."""
    return _local_reach(c) * c.devices * (c.gradient_variance + c.devices * c.heterogeneity)


def _omega(c: Constants) -> float:
    from scipy.special import j0

    least = float(j0(2 * np.pi * np.linspace(0, c.aperture, c.ports)).min())
    # A single port has μ = 1, where the printed p̂ tends to zero.
    chance = math.exp(-(c.threshold**2) / (2 * (1 - least**2))) if least < 1 else 0.0
    return 2 - (1 - chance) ** (c.subcarriers * c.devices * c.ports)
