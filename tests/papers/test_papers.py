"""FAir-FL's bounds, the rules behind the verdicts, and the reproductions."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import j0
from support import in_rounds, invented, write_idx
from torch import nn

import airfed
from airfed import bounds
from airfed.models.catalogue import RisCnn
from airfed.papers import bundled, fair_fl, fair_fl_bounds, niid_bench, ris_fl
from airfed.papers.claims import Claim, Difference, Lab

KNOWN = fair_fl_bounds.KNOWN


@pytest.mark.parametrize("true_pass", [False, True])
def test_the_bounds_equal_the_printed_formulas(true_pass):
    c = replace(KNOWN, smoothness=1.7, gradient_variance=0.6, noise_power=1e-5)
    k, s2, d2, lam, M, E, T, F, N, U = 1.7, 0.6, 0.25, 1e-3, 4, 2, 1000, 16, 2, 5
    P, N0, tau, gap, inverse = 1e-3, 1e-5, 0.5, 50, 321.0
    p = math.exp(-(tau**2) if true_pass else -tau)
    mu = min(j0(2 * math.pi * 0.5 * u / (U - 1)) for u in range(U))
    omega = 2 - (1 - math.exp(-(tau**2) / (2 * (1 - mu**2)))) ** (F * M * U)
    c1, c2, c3 = 32 * lam * k * M * E * s2, 32 * lam * k * M**2 * E * d2, lam * k * E + 1 / p

    one, lemma = bounds.theorem_1(c, inverse, true_pass=true_pass), bounds.lemma_1(c, 3.0)
    two = bounds.theorem_2(c, true_pass=true_pass)

    noise = 4 * k * N0 * F / (lam * p * E * T) * T * inverse
    assert one.value == pytest.approx(8 * gap / (lam * p * E * T) + (c1 + c2) * c3 + noise)
    assert lemma.value == pytest.approx(8 * lam**2 * M * E**2 * F * omega / (P * tau**2) * (s2 + M * d2 + 3))
    wide = c3 + N0 * F**2 * N * omega / (p * P * tau**2)
    assert two.value == pytest.approx(16 * gap / (lam * p * E * T) + 2 * (c1 + c2) * wide)
    assert one.step_limit == pytest.approx(p / (32 * k * M * E))
    assert lemma.step_limit == pytest.approx(1 / (2 * math.sqrt(2) * k * E))
    assert two.step_limit == pytest.approx(P * tau**2 * p / (64 * k * N0 * M * E * F**2 * N * omega))
    assert (one.applies, lemma.applies, two.applies) == (True, True, False)


def test_the_bounds_hold_on_a_problem_with_known_constants():
    trajectory = fair_fl_bounds.simulate(KNOWN, seeds=1)

    # Without noise, the gradient shrinks by 1 - λκE times the chance to pass, in each round.
    decay = np.log(trajectory.squared_gradients[300] / trajectory.squared_gradients[0]) / (-2 * 300 * 2e-3)
    assert trajectory.squared_gradients[0] == pytest.approx(100) and math.exp(-0.25) < decay < 1
    for bound in fair_fl_bounds.theorems(KNOWN, trajectory).values():
        assert bound.applies and bound.value > trajectory.squared_gradients.mean()
    assert all(bounds.lemma_1(KNOWN, g).value > x for g, x in zip(*vars(trajectory).values(), strict=True))


def test_constants_that_mean_nothing_are_refused():
    with pytest.raises(airfed.InputError, match="smoothness"):
        replace(KNOWN, smoothness=0)


@pytest.mark.parametrize(
    ("differences", "gain", "level"),
    [
        ([5, 5.1, 5.2], "holds", "fails"),
        ([0, 0.01, -0.01], "fails", "holds"),
        ([2, -1, 0.5], "inconclusive", "inconclusive"),
        ([1.5], "inconclusive", "inconclusive"),
        ([-4], "fails", "fails"),
    ],
)
def test_verdicts_follow_the_interval(differences, gain, level):
    difference = Difference.between(np.array(differences), 0)

    assert (difference.is_gain()[0], difference.is_within(1)[0]) == (gain, level)


def test_a_claim_about_all_cases_fails_with_one():
    cases = [("a", ("holds", "1")), ("b", ("inconclusive", "2")), ("c", ("fails", "3"))]

    verdicts = [Claim.of_cases("", "", dict(cases[:count])).verdict for count in (1, 2, 3)]

    assert verdicts == ["holds", "inconclusive", "fails"]


def test_figures_share_their_runs_and_a_quick_one_decides_nothing(cli_json):
    small = ["--quick", "--set=rounds=1", "--set=data.devices=2", "--set=training.local_steps=1"]

    third, fourth = (cli_json("reproduce", f"fair-fl-{number}", *small) for number in (3, 4))

    assert len(list(Path("results/papers/runs").glob("*/manifest.json"))) == 16
    assert "quick" in third["title"] and "rounds = 1" in third["title"] and Path(fourth["figure"]).exists()
    for claim in third["claims"] + fourth["claims"]:
        assert claim["verdict"] == "inconclusive" and claim["measured"].startswith(
            "Not decided by a quick run"
        )
        assert "(holds)" not in claim["measured"] and "(fails)" not in claim["measured"]


def test_a_quick_cifar_figure_gives_no_verdict_on_accuracy(tmp_path):
    stand_in = {"data": {"kind": "mnist", "path": write_idx(tmp_path / "d"), "devices": 2}, "model": "linear"}

    def run(name, overrides):
        return airfed.run(name, {**overrides, **stand_in, "rounds": 1}, progress=False)

    findings = [
        figure(Lab(run, airfed.design, quick=True)) for figure in (fair_fl.figure_5, fair_fl.figure_6)
    ]

    claims = {claim.claim: claim.verdict for one in findings for claim in one.claims}
    assert claims["The fixed antenna fails to learn at -2 dBm"] == "inconclusive"
    assert claims["At low power, devices pick the ports with the least noise"] == "holds"


def test_the_surface_papers_verdicts_follow_from_the_runs():
    def run(name, overrides):
        """Stand-ins at the stored accuracy with full batches, and 4 points above it with mini-batches."""
        stored = {200: 0.661, 300: 0.697, 500: 0.732} if "rounds" not in overrides else {100: 0.865}
        seeds = overrides["sweep.seed"]
        results = invented({"Error-free": [0.0] * len(seeds), "Over the air": [0.0] * len(seeds)})
        for one in results.runs:
            wobble = 1e-3 * one.settings["seed"] * (one.case == "Over the air")
            one.settings.update(rounds=max(stored), evaluate_every=100, data={"kind": "fashion-mnist"})
            first = {"selection_gap": 5e-4 + wobble / 100, "scheduled": [0, 1]}
            numbers = range(1, max(stored) + 1)
            one.rows[:] = [
                first | {"round": n, "test_accuracy": stored.get(n, 0.5) + wobble} for n in numbers
            ]
        return results

    no_loss, small_gap, as_stored = ris_fl.check(Lab(run, airfed.design, quick=False)).claims

    assert [no_loss.verdict, small_gap.verdict, as_stored.verdict] == ["holds", "fails", "fails"]
    assert "round 500: +0.10 ± 0.25 (holds); Mini-batches, round 100: +4.20" in as_stored.measured


def test_the_surface_papers_cell_gives_a_gap_like_the_authors():
    """Their five draws allow 2.4e-4 to 3.0e-4, and no set of devices does without the surface."""
    gaps = []
    for elements in (40, 0):
        [_, point] = bundled.points("ris-fl", {"link.surface.elements": elements})
        shares = point.experiment.data.partition.split(np.zeros(60_000), 40, np.random.default_rng(0))
        sizes = torch.tensor(list(map(len, shares)))
        [delivery] = in_rounds(point.experiment.link, torch.ones(40, 64), sizes / sizes.sum())
        gaps.append(delivery.metrics["selection_gap"])

    assert ((sizes >= 100) & (sizes <= 200)).sum() == ((sizes >= 1_000) & (sizes <= 2_000)).sum() == 20
    assert len(np.unique(np.concatenate(shares))) == sizes.sum()
    assert 1.5e-4 < gaps[0] < 4e-4 and gaps[1] > 0.5


def test_the_surface_papers_network_equals_its_plain_layers():
    network = RisCnn().build(None).eval()
    plain = nn.Sequential(nn.Conv2d(1, 10, 5), nn.MaxPool2d(2), nn.ReLU(), network[1:]).eval()
    plain[0].load_state_dict(network[0].state_dict())
    images = torch.randn(5, 1, 28, 28)

    gradients = [
        torch.autograd.grad(one(images).square().sum(), one[0].weight)[0] for one in (network, plain)
    ]

    assert torch.allclose(*gradients, rtol=1e-3, atol=1e-5)
    assert sum(value.numel() for value in network.state_dict().values()) == 21_921
    assert sum(weight.numel() for weight in network.parameters()) == 21_880


@pytest.mark.parametrize(
    ("figure", "verdicts"),
    [
        ("swarm-2", ["fails", "holds"]),
        ("swarm-3", ["fails", "holds", "fails", "holds"]),
        ("swarm-4", ["inconclusive"] * 6),
    ],
)
def test_a_quick_swarm_figure_gives_the_full_ones_verdicts_or_none(figure, verdicts):
    done = airfed.reproduce(figure, quick=True)

    assert list(done.claims["verdict"]) == verdicts
    assert done.path.with_suffix(".pdf").exists()


def test_a_full_figure_judges_what_was_measured():
    small = {
        "rounds": 1,
        "data": {"kind": "mnist-5k", "devices": 2},
        "training.local_steps": 1,
        "sweep.seed": [0],
    }

    claims = [airfed.reproduce(f"fair-fl-{number}", small, progress=False).claims for number in (3, 4)]

    verdicts = {row.claim: row.verdict for table in claims for row in table.itertuples()}
    assert verdicts["A fluid antenna reaches a high accuracy at every power"] == "fails"
    assert verdicts["More power means less noise"] == "holds"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["fair-fl-7"], "not a figure"), (["fair-fl-3", "--set=link.max_power=1 W"], "claims rest on it")],
)
def test_a_bad_request_is_refused(cli, arguments, cause):
    result = cli("reproduce", *arguments)

    assert result.exit_code == 2 and cause in result.stderr


def test_a_cell_of_niid_bench_holds_only_within_its_tolerance():
    # These lie 0.29 above, 0.31 below and 0.31 above the published ones.
    finals = dict(zip(niid_bench.CASES, ([0.9938], [0.9858], [0.9933]), strict=True))

    findings = niid_bench.check(Lab(lambda name, overrides: invented(finals), airfed.design, quick=True))

    assert [claim.verdict for claim in findings.claims] == ["holds", "fails", "fails"]
