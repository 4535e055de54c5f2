"""Figures 3 to 6 of FAir-FL, and the claims of its Section IV."""

import itertools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from airfed.papers.claims import Claim, Findings, Lab, Verdict, all_of, verdict_of
from airfed.papers.fair_fl_grid import Grid

# What the paper's words are taken to mean, in per cent or points of accuracy.
FAILURE_BELOW = 20.0
HIGH_ACCURACY = 90.0
NO_GAP = 1.0
SMALL_GAP = 3.0
NEGLIGIBLE_NOISE_DB = 10.0
MORE_PARAMETERS = 0.1
"""[%]. One parameter in a thousand cannot explain a gain."""

_QUICK_MNIST = {"data": {"kind": "mnist-5k", "devices": 20}, "rounds": 40, "sweep.seed": [0]}
_QUICK_CIFAR = {"rounds": 10, "evaluate_every": 5}
_HIGH_THRESHOLD = {"link.threshold": 0.3, "link.max_power": "20 dBm", "sweep.link.channel.ports": [1, 25]}


def figure_3(lab: Lab) -> Findings:
    grid = _mnist(lab)
    claims = [
        _fixed_is_worse(grid),
        _fixed_fails(grid),
        _fixed_is_noisier(grid),
        _fluid_learns(grid, "A fluid antenna reaches a high accuracy at every power", HIGH_ACCURACY),
        _few_ports_are_enough(grid),
    ]
    return Findings(grid.figure(by_power=True), grid.basis, claims)


def figure_4(lab: Lab) -> Findings:
    grid = _mnist(lab)
    claims = [
        _more_power_is_better(grid),
        _more_power_is_quieter(grid),
        _power_levels_off(grid, "no gap", NO_GAP),
        _noise_is_negligible(grid),
    ]
    return Findings(grid.figure(by_power=False), grid.basis, claims)


def figure_5(lab: Lab) -> Findings:
    grid = _cifar(lab, {})
    at_high_threshold = _cifar(lab, _HIGH_THRESHOLD)
    learns = _fluid_learns(grid, "A fluid antenna completes its training at every power", FAILURE_BELOW)
    claims = [
        _if_long_enough(lab, _fixed_is_worse(grid)),
        _if_long_enough(lab, _fixed_fails(grid)),
        _fixed_is_noisier(grid),
        _if_long_enough(lab, learns),
        _if_long_enough(lab, _more_ports_are_better(grid)),
        _low_power_is_robust(grid),
        _if_long_enough(lab, _sending_more_helps(grid)),
        _if_long_enough(lab, _sending_more_helps(at_high_threshold)),
    ]
    return Findings(grid.figure(by_power=True), grid.basis, claims)


def figure_6(lab: Lab) -> Findings:
    grid = _cifar(lab, {})
    claims = [
        _if_long_enough(lab, _more_power_is_better(grid)),
        _more_power_is_quieter(grid),
        _if_long_enough(lab, _power_levels_off(grid, "a small gap", SMALL_GAP)),
        _noise_is_negligible(grid),
    ]
    return Findings(grid.figure(by_power=False), grid.basis, claims)


def _mnist(lab: Lab) -> Grid:
    return Grid(lab.run("fair-fl-mnist", _QUICK_MNIST if lab.quick else {}))


def _cifar(lab: Lab, changes: Mapping[str, object]) -> Grid:
    size = _QUICK_CIFAR if lab.quick else {}
    return Grid(lab.run("fair-fl-cifar10", {**size, **changes}))


def _if_long_enough(lab: Lab, about_accuracy: Claim) -> Claim:
    """A few rounds of CIFAR-10 tell nothing about where its accuracy ends."""
    return replace(about_accuracy, verdict="inconclusive") if lab.quick else about_accuracy


def _fixed_is_worse(grid: Grid) -> Claim:
    cases = {power: grid.gain_of_ports(power, of=grid.fluid_ports, over=1).is_gain() for power in grid.powers}
    return Claim.of_cases(
        "The fixed antenna is worse at every power", "Points of the fluid antennas' mean over U = 1", cases
    )


def _fixed_fails(grid: Grid) -> Claim:
    power = grid.powers[0]
    accuracies = grid.accuracy(power, 1)
    failed = accuracies < FAILURE_BELOW
    verdict: Verdict = "inconclusive" if failed.any() != failed.all() else verdict_of(failed.all())
    ends = []
    for run, accuracy in zip(grid.runs[power, 1], accuracies, strict=True):
        ends.append(f"diverged in round {run.rounds}" if run.status == "diverged" else f"{accuracy:.1f}%")
    return Claim(
        f"The fixed antenna fails to learn at {power}", verdict, f"Accuracy by seed: {', '.join(ends)}"
    )


def _fixed_is_noisier(grid: Grid) -> Claim:
    power = grid.powers[0]
    noise = {ports: grid.median("relative_noise", power, ports) for ports in grid.ports}
    return Claim(
        f"Deep fades make the fixed antenna's aggregate the noisiest at {power}",
        verdict_of(all(noise[1] > noise[ports] for ports in grid.fluid_ports)),
        "Relative noise. " + "; ".join(f"U = {ports}: {value:.2g}" for ports, value in noise.items()),
    )


def _fluid_learns(grid: Grid, claim: str, least: float) -> Claim:
    cases = {}
    for power in grid.powers:
        lowest = min(grid.accuracy(power, ports).min() for ports in grid.fluid_ports)
        cases[power] = verdict_of(lowest >= least), f"{lowest:.1f}%"
    return Claim.of_cases(claim, "Lowest accuracy of any run", cases)


def _few_ports_are_enough(grid: Grid) -> Claim:
    few, many = grid.fluid_ports[0], grid.fluid_ports[-1]
    cases = {power: grid.gain_of_ports(power, of=[many], over=few).is_within(NO_GAP) for power in grid.powers}
    return Claim.of_cases("A few ports are enough", f"Points of U = {many} over U = {few}", cases)


def _more_ports_are_better(grid: Grid) -> Claim:
    few, many = grid.fluid_ports[0], grid.fluid_ports[-1]
    cases = {power: grid.gain_of_ports(power, of=[many], over=few).is_gain() for power in grid.powers}
    return Claim.of_cases("More ports give a higher accuracy", f"Points of U = {many} over U = {few}", cases)


def _low_power_is_robust(grid: Grid) -> Claim:
    cases = {}
    for power in grid.powers[:2]:
        share = min(grid.median("robust_share", power, ports) for ports in grid.fluid_ports)
        cases[power] = verdict_of(share > 0.5), f"{share:.0%}"
    return Claim.of_cases(
        "At low power, devices pick the ports with the least noise",
        "Least share of symbols under the robust rule",
        cases,
    )


def _sending_more_helps(grid: Grid) -> Claim:
    power = grid.powers[-1]
    ports = grid.fluid_ports[0]

    def truncated_per_cent(ports: int) -> float:
        first_seed = grid.runs[power, ports][0]
        return 100 * float(np.mean([row["truncated_share"] for row in first_seed.rows]))

    fixed_loses, fluid_loses = truncated_per_cent(1), truncated_per_cent(ports)
    sends_more = verdict_of(fixed_loses - fluid_loses > MORE_PARAMETERS)
    gains, points = grid.gain_of_ports(power, of=[ports], over=1).is_gain()
    return Claim(
        f"At {power}, a fluid antenna gains by sending more parameters (τ = {grid.threshold})",
        all_of([gains, sends_more]),
        f"Points of U = {ports} over U = 1: {points}. "
        f"Truncated: {fluid_loses:.2g}% against {fixed_loses:.2g}%",
    )


def _more_power_is_better(grid: Grid) -> Claim:
    lowest, highest = grid.powers[0], grid.powers[-1]
    cases = {
        f"U = {ports}": grid.gain_of_power(ports, of=highest, over=lowest).is_gain() for ports in grid.ports
    }
    return Claim.of_cases("More power is better for every U", f"Points of {highest} over {lowest}", cases)


def _more_power_is_quieter(grid: Grid) -> Claim:
    cases = {}
    for ports in grid.ports:
        snrs = [grid.median("snr_db", power, ports) for power in grid.powers]
        rises = all(lower < higher for lower, higher in itertools.pairwise(snrs))
        cases[f"U = {ports}"] = verdict_of(rises), ", ".join(f"{snr:.1f}" for snr in snrs)
    return Claim.of_cases("More power means less noise", "SNR of the aggregate (dB), by rising power", cases)


def _power_levels_off(grid: Grid, wording: str, points: float) -> Claim:
    high, highest = grid.powers[-2:]
    cases = {}
    for ports in grid.ports:
        cases[f"U = {ports}"] = grid.gain_of_power(ports, of=highest, over=high).is_within(points)
    return Claim.of_cases(
        f"There is {wording} between {high} and {highest}", f"Points of {highest} over {high}", cases
    )


def _noise_is_negligible(grid: Grid) -> Claim:
    high, highest = grid.powers[-2:]
    cases = {}
    for ports in grid.ports:
        snr = grid.median("snr_db", highest, ports)
        cases[f"U = {ports}"] = verdict_of(snr >= NEGLIGIBLE_NOISE_DB), f"{snr:.1f}"
    return Claim.of_cases(
        f"Above {high}, the noise is negligible beside the aggregate", f"SNR (dB) at {highest}", cases
    )
