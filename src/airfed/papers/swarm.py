"""Figures 2 to 4 of the swarm paper, and the claims of its Section IV, on our bundled geometry."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from airfed.papers.claims import Claim, Findings, Lab, Verdict, verdict_of
from airfed.report.designs import Design

_PAPER = "swarm-paper"
_COUNTS = {"theorem": "Theorem 1", "exact": "Exact predictor"}
_ANY_CONTROL = {"link.limits.control_confidence": 1e-6}
"""With much jitter no allocation meets (15), which otherwise does not change the optimum."""
_SCHEMES = {"optimal": "Joint design", "random-schedule": "Random schedule", "random-power": "Random powers"}


def figure_2(lab: Lab) -> Findings:
    gaps, seeds = [5, 10, 15, 20, 25], 30 if lab.quick else 300
    designs = lab.design(_PAPER, {"sweep.training.target_gap": gaps})
    metrics = lab.run(_PAPER, {"sweep.seed": range(seeds)}).metrics()
    mean = metrics.groupby("round")["loss_gap"].mean()
    simulated = np.array([mean.index[mean <= gap].min() for gap in gaps], float)
    lines = {name: _rounds(designs, count) for count, name in _COUNTS.items()} | {"Simulated": simulated}
    off = np.abs(lines["Theorem 1"] / simulated - 1)
    claims = [
        Claim(
            "Theorem 1 is within 5% of the simulation",
            verdict_of((off < 0.05).all()),
            f"It is off by {off.min():.0%} to {off.max():.0%}. " + _listed(lines),
        ),
        Claim("A larger ε needs fewer rounds", _falls(simulated), _listed({"Simulated": simulated})),
    ]
    if np.isnan(simulated).any():
        claims = [
            Claim(one.claim, "inconclusive", "Some targets were not met. Raise rounds.") for one in claims
        ]
    figure = _plot(gaps, "Target gap ε", {"": lines})
    # More seeds only bring the simulation closer to the exact predictor.
    is_settled = np.array_equal(simulated, lines["Exact predictor"])
    return Findings(figure, f"{seeds} seeds, ε = {_numbers(gaps)}", claims, is_settled)


def figure_3(lab: Lab) -> Findings:
    # It takes seconds, and fewer variances would miss where the rounds fall. So it has no smaller version.
    variances = [0.01, 0.05, 0.1, 0.2, 0.4, 0.7, 1]
    sweep = _ANY_CONTROL | {"sweep.link.jitter_variance": variances}
    designs = {f"{mhz} MHz": lab.design(_PAPER, sweep | _bands(mhz)) for mhz in (1, 2, 4)}
    panels = {
        name: {band: _rounds(row, count) for band, row in designs.items()} for count, name in _COUNTS.items()
    }
    claims = []
    for name, lines in panels.items():
        rising = {band: (_falls(-rounds), _numbers(rounds)) for band, rounds in lines.items()}
        claims.append(
            Claim.of_cases(f"More jitter needs more rounds ({name})", "Rounds by rising σ²", rising)
        )
        by_band = np.array(list(lines.values()))
        claims.append(
            Claim(
                f"More bandwidth needs fewer rounds ({name})",
                verdict_of((np.diff(by_band, axis=0) <= 0).all() and (by_band[-1] < by_band[0]).any()),
                f"Rounds saved by 4 MHz over 1 MHz, by rising σ²: {_numbers(by_band[0] - by_band[-1])}",
            )
        )
    figure = _plot(variances, "Jitter variance σ² (rad²)", panels)
    return Findings(
        figure, f"σ² = {_numbers(variances)}, without the control limit (15)", claims, is_settled=True
    )


def figure_4(lab: Lab) -> Findings:
    bands, draws = ([1, 2, 4], 9) if lab.quick else ([1, 1.5, 2, 3, 4], 101)
    designs = {
        scheme: [
            lab.design(
                _PAPER,
                _bands(mhz)
                | {"link.allocation": kind, "sweep.seed": range(1 if kind == "optimal" else draws)},
            )
            for mhz in bands
        ]
        for kind, scheme in _SCHEMES.items()
    }
    panels = {
        name: {
            scheme: np.array([np.median(_rounds(drawn, count)) for drawn in rows])
            for scheme, rows in designs.items()
        }
        for count, name in _COUNTS.items()
    }
    claims = [claim for name, lines in panels.items() for claim in _joint_design_claims(name, lines)]
    basis = f"medians of {draws} random allocations, at {_numbers(bands)} MHz"
    return Findings(_plot(bands, "Bandwidth each way (MHz)", panels), basis, claims)


def _joint_design_claims(name: str, lines: Mapping[str, np.ndarray]) -> list[Claim]:
    saved = {scheme: lines[scheme] - lines["Joint design"] for scheme in list(lines)[1:]}
    share = saved["Random powers"][0] / lines["Random powers"][0]
    always = verdict_of(all((rounds > 0).all() for rounds in saved.values()))
    shrinking = {scheme: (_falls(rounds), _numbers(rounds)) for scheme, rounds in saved.items()}
    return [
        Claim(f"The joint design always needs fewer rounds ({name})", always, _listed(lines)),
        Claim(
            f"At 1 MHz it saves 35% of the rounds of random powers ({name})",
            verdict_of(share >= 0.35),
            f"It saves {share:.0%}",
        ),
        Claim.of_cases(f"The lead shrinks with bandwidth ({name})", "Rounds saved", shrinking),
    ]


def _bands(mhz: float) -> dict[str, Any]:
    return dict.fromkeys(("link.uplink_bandwidth", "link.downlink_bandwidth"), f"{mhz} MHz")


def _rounds(designs: Sequence[Design], count: str) -> np.ndarray:
    return np.array([design["rounds"][count] or math.inf for design in designs], float)


def _falls(values: np.ndarray) -> Verdict:
    """Counts of rounds are whole numbers, so equal neighbours do not break a trend."""
    return verdict_of((values[1:] <= values[:-1]).all() and values[-1] < values[0])


def _numbers(values: Any) -> str:
    return ", ".join(f"{value:g}" if math.isfinite(value) else "never" for value in values)


def _listed(lines: Mapping[str, np.ndarray]) -> str:
    return "; ".join(f"{name}: {_numbers(values)}" for name, values in lines.items())


def _plot(x: Sequence[float], label: str, panels: Mapping[str, Mapping[str, np.ndarray]]) -> Any:
    from airfed.report import style

    with style.panels(len(panels), sharey=True) as (figure, axes):
        for ax, (title, lines) in zip(axes, panels.items(), strict=True):
            for index, (name, rounds) in enumerate(lines.items()):
                ax.plot(x, rounds, label=name, fillstyle="none", **style.line(index))
            ax.set(title=title, xlabel=label, ylabel="Rounds to converge")
            ax.legend()
        axes[0].set_ylim(bottom=0)
    return figure
