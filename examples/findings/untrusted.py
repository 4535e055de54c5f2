"""What ε = 8 costs at each number of devices, and what attackers cost with and without groups.

Every value is our assumption. Each case is tuned on seeds of its own, and reported on eight others.
"""

import argparse
import os
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

import airfed

JOB = {
    "evaluate_every": 1_000,
    "data": {"kind": "mnist-5k", "devices": 100},
    "model": "linear",
    "link": {"kind": "over-the-air", "max_power": "0 dBm"},
}
SCHEMES = {"FAir-FL": "over-the-air", "Tight scaling": "tight-scaling"}
TUNING_SEEDS, SEEDS = [100, 101], list(range(8))
RATE = "training.server_learning_rate"

DEVICES = {"FAir-FL": [10, 40, 100, 200, 400, 1000], "Tight scaling": [10, 40, 100, 200, 400, 1000, 4000]}
# One step on all of a device's data, so that learning without privacy is the same at any number of devices.
DESCENT = {"rounds": 50, "training": {"local_steps": 1, "batch_size": "full", "learning_rate": 0.1}}
PRIVACY = {
    "No privacy": ({}, {RATE: [0.5, 1, 2, 4, 8]}),
    "ε = 8": (
        {"privacy.epsilon": 8},
        {RATE: [0.25, 0.5, 1, 2, 4, 8], "privacy.clip": [0.02, 0.08, 0.32, 1.28]},
    ),
}

SLOTS = 500
LOCAL_SGD = {"training": {"local_steps": 5, "batch_size": 32, "learning_rate": 0.05}}
DEFENCES = {
    "No groups, mean": (1, "mean"),
    "10 groups, median": (10, "median"),
    "25 groups, median": (25, "median"),
    "50 groups, median": (50, "median"),
    "25 groups, geometric median": (25, "geometric-median"),
}
# At this scale, an attacker sends at its power limit.
ATTACKS = {"No attack": "none", "Attack": {"kind": "sign-flip", "share": 0.1, "scale": 1e4}}
RATES = {RATE: [0.0625, 0.125, 0.25, 0.5, 1, 2, 4, 8]}


def accuracy(run):
    return 100 * run.final["test_accuracy"] if run.status == "completed" else 10.0


def tuned(changes, lists, out, quick):
    """Return a row for each reported seed, under the values that did best on the tuning seeds."""

    def runs(sweep):
        workers = 1 if quick else os.cpu_count()
        return airfed.run(
            JOB | {"sweep": sweep}, changes | quick, out=out, workers=workers, progress=False
        ).runs

    if quick:
        lists = {key: values[:1] for key, values in lists.items()}
    trials = [run.point | {"accuracy": accuracy(run)} for run in runs(lists | {"seed": TUNING_SEEDS})]
    means = pd.DataFrame(trials).groupby(list(lists), as_index=False)["accuracy"].mean()
    best = {key: float(means[key][means["accuracy"].idxmax()]) for key in lists}
    reported = runs({key: [value] for key, value in best.items()} | {"seed": SEEDS[: 2 if quick else None]})
    means = [pd.DataFrame(run.rows).filter(["free_share", "spoiled_groups"]).mean() for run in reported]
    return [
        {"seed": run.settings["seed"], "accuracy": accuracy(run), "epsilon": run.rows[-1].get("epsilon")}
        | best
        | dict(mean)
        for run, mean in zip(reported, means, strict=True)
    ]


def summary(rows, by, cases):
    """Return the accuracies of two cases and the paired cost of the second, with their 95% margins."""
    accuracies = rows.pivot_table("accuracy", [*by, "seed"], "case", sort=False)
    accuracies["Cost"] = accuracies[cases[0]] - accuracies[cases[1]]
    groups = accuracies.groupby(by, sort=False)
    means, margins = groups.mean(), groups.sem() * stats.t.ppf(0.975, groups.count() - 1)
    print(means.map("{:.1f} ± ".format) + margins.map("{:.1f}".format), end="\n\n")
    others = rows.drop(columns=["seed", "accuracy"]).groupby([*by, "case"], sort=False).mean()
    print(others.dropna(axis=1, how="all").round(3).to_string(), end="\n\n")
    return means, margins


def privacy(out, quick):
    rows = pd.DataFrame(
        {"scheme": scheme, "devices": devices, "case": case} | row
        for scheme, kind in SCHEMES.items()
        for devices in DEVICES[scheme][: 2 if quick else None]
        for case, (own, lists) in PRIVACY.items()
        for row in tuned(DESCENT | {"link.kind": kind, "data.devices": devices} | own, lists, out, quick)
    )
    rows.to_csv(out / "privacy.csv", index=False)
    means, margins = summary(rows, ["scheme", "devices"], list(PRIVACY))

    figure = Figure(figsize=(5.6, 3.3), layout="constrained")
    ax = figure.subplots()
    for scheme, colour, marker in zip(SCHEMES, ["#0072B2", "#D55E00"], "os", strict=True):
        mean, margin = means.loc[scheme], margins.loc[scheme]
        for case, line in zip(PRIVACY, ["--", "-"], strict=True):
            look = {"color": colour, "marker": marker, "linestyle": line, "capsize": 2, "markersize": 4}
            ax.errorbar(mean.index, mean[case], margin[case], label=f"{scheme}: {case}", **look)
    ax.set(xlabel="Devices", ylabel="Test accuracy (%)", xscale="log")
    ticks = DEVICES["Tight scaling"]
    ax.set_xticks(ticks, map(str, ticks))
    ax.minorticks_off()
    ax.legend(frameon=False)
    figure.savefig(out / "privacy.png", dpi=170)


def attackers(out, quick):
    rows = []
    for scheme, kind in SCHEMES.items():
        for defence, (groups, rule) in list(DEFENCES.items())[: 2 if quick else None]:
            changes = {"rounds": SLOTS // groups, "link.kind": kind, "link.groups": groups}
            changes = LOCAL_SGD | changes | {"training.aggregator": rule}
            for case, attack in ATTACKS.items():
                labels = {"scheme": scheme, "defence": defence, "case": case}
                rows += [labels | row for row in tuned(changes | {"attack": attack}, RATES, out, quick)]
    pd.DataFrame(rows).to_csv(out / "attackers.csv", index=False)
    summary(pd.DataFrame(rows), ["scheme", "defence"], list(ATTACKS))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", choices=["privacy", "attackers"])
    parser.add_argument("--out", type=Path, default=Path("results/findings-untrusted"))
    arguments = parser.parse_args()
    {"privacy": privacy, "attackers": attackers}[arguments.question](arguments.out, quick={})
