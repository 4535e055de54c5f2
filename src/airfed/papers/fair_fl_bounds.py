"""FAir-FL's bounds beside a simulation of a problem whose constants are known."""

from dataclasses import dataclass, replace

import numpy as np

from airfed.core.streams import Streams
from airfed.links.round import Round
from airfed.papers.claims import Claim, Findings, Lab, verdict_of
from airfed.schemes.over_the_air import OverTheAir
from airfed.theory.fair_fl import Bound, Constants, lemma_1, theorem_1, theorem_2

KNOWN = Constants(
    smoothness=1,
    gradient_variance=1,
    heterogeneity=0.25,
    initial_gap=50,
    max_power=1e-3,
    learning_rate=1e-3,
    rounds=1_000,
    devices=4,
    local_steps=2,
    parameters=32,
    subcarriers=16,
    threshold=0.5,
    ports=5,
)


@dataclass(frozen=True)
class Trajectory:
    """Means over seeds, by round."""

    squared_gradients: np.ndarray
    inverse_gains: np.ndarray
    """γ^-2, averaged over the round's symbols."""


def simulate(c: Constants, seeds: int) -> Trajectory:
    """Learn L_m(θ) = κ‖θ - c_m‖²/2 over the real link, with Gaussian noise on the gradients."""
    import torch

    link = OverTheAir.model_validate(
        {"max_power": f"{c.max_power} W", "noise_power": f"{c.noise_power} W", "threshold": c.threshold}
        | {"subcarriers": c.subcarriers, "channel": {"kind": "reference-port", "ports": c.ports}}
        | {"port_rule": "hybrid", "senders": "own"}
    )
    centres = Streams(0).generator("centres").standard_normal((c.devices, c.parameters))
    centres -= centres.mean(axis=0)
    centres *= np.sqrt(c.heterogeneity * c.devices / np.sum(centres**2)) / c.smoothness
    weights, trajectory = torch.full((c.devices,), 1 / c.devices), np.zeros((2, seeds, c.rounds))
    for seed in range(seeds):
        theta = np.full(c.parameters, np.sqrt(2 * c.initial_gap / (c.smoothness * c.parameters)))
        generator = Streams(seed).generator("gradients")
        for index in range(c.rounds):
            local = np.tile(theta, (c.devices, 1))
            for _ in range(c.local_steps):
                noise = generator.normal(0, np.sqrt(c.gradient_variance / c.parameters), local.shape)
                local -= c.learning_rate * (c.smoothness * (local - centres) + noise)
            round_ = Round(index, Streams(seed).at("link", index), np.arange(c.devices))
            delivery = link.aggregate(torch.from_numpy(local - theta), weights, round_)
            inverse_gain = 2 * np.asarray(delivery.metrics["noise_variance"]) / c.noise_power
            trajectory[:, seed, index] = c.smoothness**2 * theta @ theta, inverse_gain
            theta = theta + delivery.update.numpy()
    return Trajectory(*trajectory.mean(axis=1))


def theorems(c: Constants, trajectory: Trajectory) -> dict[str, Bound]:
    """Return the bounds on the mean squared gradient over the first `c.rounds` rounds."""
    inverse_gains = trajectory.inverse_gains[: c.rounds].mean() * -(-c.parameters // c.subcarriers)
    return {
        "Theorem 1 as printed": theorem_1(c, inverse_gains),
        "Theorem 1 with the true pass chance": theorem_1(c, inverse_gains, true_pass=True),
        "Theorem 2 as printed": theorem_2(c),
        "Theorem 2 with the true pass chance": theorem_2(c, true_pass=True),
    }


def check(lab: Lab) -> Findings:
    from airfed.report import style

    c, seeds = KNOWN, 10
    trajectory = simulate(c, seeds)
    measured = trajectory.squared_gradients.mean()
    claims = [_holds(name, bound, bound.value / measured) for name, bound in theorems(c, trajectory).items()]
    lemmas = [lemma_1(c, gradient) for gradient in trajectory.squared_gradients]
    claims.append(_holds("Lemma 1", lemmas[0], min([one.value for one in lemmas] / trajectory.inverse_gains)))
    paper = Constants(
        smoothness=1, gradient_variance=0, heterogeneity=0, initial_gap=0, max_power=0.01, ports=5
    )
    own = {"Theorem 1": theorem_1(paper, 0), "Lemma 1": lemma_1(paper, 0), "Theorem 2": theorem_2(paper)}
    claims += [_own_step(name, bound, paper) for name, bound in own.items()]
    horizons = np.geomspace(1, c.rounds, 13).astype(int)
    curves = [theorems(replace(c, rounds=int(rounds)), trajectory) for rounds in horizons]
    with style.panels(height=3.2) as (figure, [ax]):
        for index, name in enumerate(curves[0]):
            ax.loglog(horizons, [curve[name].value for curve in curves], label=name, **style.line(index))
        means = np.cumsum(trajectory.squared_gradients)[horizons - 1] / horizons
        ax.loglog(horizons, means, label="Simulated", **style.line(4))
        ax.set(xlabel="Rounds T", ylabel="Mean squared gradient")
        figure.legend(loc="outside lower center")
    basis = f"a quadratic problem with known constants, {c.rounds:,} rounds, {seeds} seeds"
    return Findings(figure, basis, claims, is_settled=True)


def _holds(name: str, bound: Bound, ratio: float) -> Claim:
    verdict = verdict_of(ratio >= 1) if bound.applies else "inconclusive"
    return Claim(f"{name} is a bound", verdict, f"Bound over measured: {ratio:.3g}")


def _own_step(name: str, bound: Bound, paper: Constants) -> Claim:
    return Claim(
        f"The paper's λ = {paper.learning_rate} meets the condition of {name}, at an assumed κ = 1",
        verdict_of(bound.applies),
        f"On its MNIST job at 10 dBm it needs κ < {bound.step_limit / paper.learning_rate:.2g}",
    )
