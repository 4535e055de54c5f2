"""Figures 3 to 6 of FAir-FL, and the claims of its Section IV."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from airfed.analysis.series import pool
from airfed.papers.claims import Claim, Difference, Findings, Lab, Verdict, all_of, verdict_of
from airfed.report.results import Results
from airfed.store.folder import Run

CHANCE = 10.0
# What the paper's words are taken to mean.
FAILURE_BELOW = 20.0
HIGH_ACCURACY = 90.0
NO_GAP, SMALL_GAP = 1.0, 3.0
NEGLIGIBLE_NOISE_DB = 10.0

_QUICK_MNIST = {"data": {"kind": "mnist-5k", "devices": 20}, "rounds": 40, "sweep.seed": [0]}
_QUICK_CIFAR = {"rounds": 10, "evaluate_every": 5}
_HIGH_THRESHOLD = {"link.threshold": 0.3, "link.max_power": "20 dBm", "sweep.link.channel.ports": [1, 25]}


@dataclass(frozen=True)
class Grid:
    """Runs by transmit power and number of ports."""

    runs: dict[tuple[str, int], list[Run]]

    @classmethod
    def of(cls, results: Results) -> "Grid":
        runs: dict[tuple[str, int], list[Run]] = {}
        for run in results.runs:
            link = run.settings["link"]
            runs.setdefault((link["max_power"], link["channel"]["ports"]), []).append(run)
        return cls(runs)

    @property
    def powers(self) -> list[str]:
        return list(dict.fromkeys(power for power, _ in self.runs))

    @property
    def ports(self) -> list[int]:
        return list(dict.fromkeys(ports for _, ports in self.runs))

    @property
    def basis(self) -> str:
        runs = next(iter(self.runs.values()))
        settings, seeds = runs[0].settings, f"{len(runs)} seed{'s' * (len(runs) > 1)}"
        data, threshold = settings["data"]["kind"], settings["link"]["threshold"]
        return f"{data}, {settings['rounds']} rounds, {seeds}, τ = {threshold}"

    def accuracy(self, power: str, *ports: int) -> np.ndarray:
        """Return the final accuracy [%] by seed, averaged over `ports`. A diverged run counts as chance."""

        def final(run: Run) -> float:
            return 100 * (run.final["test_accuracy"] or 0) if run.status == "completed" else CHANCE

        return np.mean([[final(run) for run in self.runs[power, one]] for one in ports], axis=0)

    def typical(self, metric: str, power: str, ports: int) -> float:
        rows = (row for run in self.runs[power, ports] for row in run.rows)
        return float(np.median([row[metric] for row in rows if row[metric] is not None]))

    def figure(self, *, by_power: bool) -> Any:
        from airfed.report import curves

        def line(power: str, ports: int) -> Any:
            return f"U = {ports}" if by_power else f"P = {power}", pool(self.runs[power, ports])[0]

        if by_power:
            panels = [(f"P = {power}", [line(power, u) for u in self.ports]) for power in self.powers]
        else:
            panels = [(f"U = {u}", [line(power, u) for power in self.powers]) for u in self.ports]
        return curves.plot(panels, "test_accuracy", "round")


def figure_3(lab: Lab) -> Findings:
    grid = Grid.of(lab.run("fair-fl-mnist", _QUICK_MNIST if lab.quick else {}))
    few, many = grid.ports[1], grid.ports[-1]
    enough = {p: _gap(grid, (p, many), (p, few)).is_within(NO_GAP) for p in grid.powers}
    claims = [
        _fixed_is_worse(grid),
        _fixed_fails(grid),
        _fixed_is_noisier(grid),
        _fluid_learns(grid, "A fluid antenna reaches a high accuracy at every power", HIGH_ACCURACY),
        Claim.of_cases("A few ports are enough", f"Points of U = {many} over U = {few}", enough),
    ]
    return Findings(grid.figure(by_power=True), grid.basis, claims)


def figure_4(lab: Lab) -> Findings:
    grid = Grid.of(lab.run("fair-fl-mnist", _QUICK_MNIST if lab.quick else {}))
    return Findings(grid.figure(by_power=False), grid.basis, list(_power_claims(grid, "no gap", NO_GAP)))


def figure_5(lab: Lab) -> Findings:
    size = _QUICK_CIFAR if lab.quick else {}
    grid, high = (Grid.of(lab.run("fair-fl-cifar10", size | more)) for more in ({}, _HIGH_THRESHOLD))
    few, many = grid.ports[1], grid.ports[-1]
    more = {p: _gap(grid, (p, many), (p, few)).is_gain() for p in grid.powers}
    shares = {p: min(grid.typical("robust_share", p, u) for u in grid.ports[1:]) for p in grid.powers[:2]}
    claims = [
        _fixed_is_worse(grid),
        _fixed_fails(grid),
        _fixed_is_noisier(grid),
        _fluid_learns(grid, "A fluid antenna completes its training at every power", FAILURE_BELOW),
        Claim.of_cases("More ports give a higher accuracy", f"Points of U = {many} over U = {few}", more),
        Claim.of_cases(
            "At low power, devices pick the ports with the least noise",
            "Least share of symbols under the robust rule",
            {power: (verdict_of(share > 0.5), f"{share:.0%}") for power, share in shares.items()},
        ),
        *(_sending_more_helps(one) for one in (grid, high)),
    ]
    return Findings(grid.figure(by_power=True), grid.basis, _too_short(claims) if lab.quick else claims)


def figure_6(lab: Lab) -> Findings:
    grid = Grid.of(lab.run("fair-fl-cifar10", _QUICK_CIFAR if lab.quick else {}))
    claims = list(_power_claims(grid, "a small gap", SMALL_GAP))
    return Findings(grid.figure(by_power=False), grid.basis, _too_short(claims) if lab.quick else claims)


def _too_short(claims: Sequence[Claim]) -> list[Claim]:
    """A few rounds of CIFAR-10 tell nothing about where its accuracy ends."""
    about_accuracy = ("Points", "Accuracy", "Lowest accuracy")
    return [
        replace(c, verdict="inconclusive") if c.measured.startswith(about_accuracy) else c for c in claims
    ]


def _gap(grid: Grid, first: tuple[Any, ...], second: tuple[Any, ...]) -> Difference:
    return Difference.between(grid.accuracy(*first), grid.accuracy(*second))


def _fixed_is_worse(grid: Grid) -> Claim:
    cases = {p: _gap(grid, (p, *grid.ports[1:]), (p, 1)).is_gain() for p in grid.powers}
    return Claim.of_cases(
        "The fixed antenna is worse at every power", "Points of the fluid antennas' mean over U = 1", cases
    )


def _fixed_fails(grid: Grid) -> Claim:
    power = grid.powers[0]
    failed = grid.accuracy(power, 1) < FAILURE_BELOW
    ends = [
        f"diverged in round {run.rounds}" if run.status == "diverged" else f"{accuracy:.1f}%"
        for run, accuracy in zip(grid.runs[power, 1], grid.accuracy(power, 1), strict=True)
    ]
    verdict: Verdict = "holds" if failed.all() else "inconclusive" if failed.any() else "fails"
    return Claim(
        f"The fixed antenna fails to learn at {power}", verdict, f"Accuracy by seed: {', '.join(ends)}"
    )


def _fixed_is_noisier(grid: Grid) -> Claim:
    power = grid.powers[0]
    noise = {ports: grid.typical("relative_noise", power, ports) for ports in grid.ports}
    return Claim(
        f"Deep fades make the fixed antenna's aggregate the noisiest at {power}",
        verdict_of(all(noise[1] > noise[ports] for ports in grid.ports[1:])),
        "Relative noise. " + "; ".join(f"U = {ports}: {value:.2g}" for ports, value in noise.items()),
    )


def _fluid_learns(grid: Grid, claim: str, least: float) -> Claim:
    lowest = {p: min(grid.accuracy(p, u).min() for u in grid.ports[1:]) for p in grid.powers}
    cases = {power: (verdict_of(value >= least), f"{value:.1f}%") for power, value in lowest.items()}
    return Claim.of_cases(claim, "Lowest accuracy of any run", cases)


def _sending_more_helps(grid: Grid) -> Claim:
    power, fluid = grid.powers[-1], grid.ports[1]
    threshold = grid.runs[power, 1][0].settings["link"]["threshold"]
    lost = [
        100 * np.mean([row["truncated_share"] for row in grid.runs[power, u][0].rows]) for u in (1, fluid)
    ]
    gain, points = _gap(grid, (power, fluid), (power, 1)).is_gain()
    # One parameter in a thousand cannot explain a gain.
    sends_more = verdict_of(lost[0] - lost[1] > 0.1)
    return Claim(
        f"At {power}, a fluid antenna gains by sending more parameters (τ = {threshold})",
        all_of([gain, sends_more]),
        f"Points of U = {fluid} over U = 1: {points}. Truncated: {lost[1]:.2g}% against {lost[0]:.2g}%",
    )


def _power_claims(grid: Grid, wording: str, points: float) -> Iterator[Claim]:
    low, *_, high, highest = grid.powers
    better = {f"U = {u}": _gap(grid, (highest, u), (low, u)).is_gain() for u in grid.ports}
    yield Claim.of_cases("More power is better for every U", f"Points of {highest} over {low}", better)
    snr = {u: [grid.typical("snr_db", power, u) for power in grid.powers] for u in grid.ports}
    rising = {
        f"U = {u}": (
            verdict_of(all(a < b for a, b in itertools.pairwise(db))),
            ", ".join(f"{x:.1f}" for x in db),
        )
        for u, db in snr.items()
    }
    yield Claim.of_cases("More power means less noise", "SNR of the aggregate (dB), by rising power", rising)
    level = {f"U = {u}": _gap(grid, (highest, u), (high, u)).is_within(points) for u in grid.ports}
    yield Claim.of_cases(
        f"There is {wording} between {high} and {highest}", f"Points of {highest} over {high}", level
    )
    quiet = {
        f"U = {u}": (verdict_of(db[-1] >= NEGLIGIBLE_NOISE_DB), f"{db[-1]:.1f}") for u, db in snr.items()
    }
    yield Claim.of_cases(
        f"Above {high}, the noise is negligible beside the aggregate", f"SNR (dB) at {highest}", quiet
    )
