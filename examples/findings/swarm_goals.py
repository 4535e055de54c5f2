"""Train under the paper's design and under designs for a goal, and print what each saves.

Usage: python swarm_goals.py linear|lenet [SEEDS] [FOLDER OF MNIST]
"""

import sys

import pandas as pd
from scipy import stats

import airfed

ROUND = ["round_time"]
LAYOUT = ["leader.position", "boresights"]


def goal(name: str, free: list[str]) -> dict:
    return {"link.allocation": {"kind": "optimal", "goal": name, "free": free}}


CASES = {
    "The paper's": {},
    "time: round": goal("time", ROUND),
    "time: round, leader, boresights": goal("time", ROUND + LAYOUT),
}
LINEAR_CASES = CASES | {"error-floor: leader, boresights": goal("error-floor", LAYOUT)}
ACCURACY_TARGET = 0.9


def interval(values: pd.Series, digits: int) -> str:
    """Return the mean with its 95% interval, or how many seeds have a value if some have none."""
    if values.isna().any():
        return f"{values.count()} of {len(values)}"
    margin = stats.t.ppf(0.975, len(values) - 1) * values.sem()
    return f"{values.mean():.{digits}f} ± {margin:.{digits}f}"


def costs(metrics: pd.DataFrame, meets_the_target: pd.Series, cases: dict) -> pd.DataFrame:
    """Return the cost of each case until its first round at the target, and its saving, paired by seed."""
    everyone = pd.MultiIndex.from_product([cases, metrics["seed"].unique()])
    first = metrics[meets_the_target].groupby(["case", "seed"]).first().reindex(everyone)
    paper = first.loc["The paper's"]
    rows = {}
    for case in cases:
        own = first.loc[case]
        rows[case] = {
            "Rounds": interval(own["round"], 1),
            "Seconds": interval(own["total_time_s"], 3),
            "Joules": interval(own["total_energy_j"], 1),
            "Time saved (%)": interval(100 * (1 - own["total_time_s"] / paper["total_time_s"]), 1),
            "Energy saved (%)": interval(100 * (1 - own["total_energy_j"] / paper["total_energy_j"]), 1),
        }
    return pd.DataFrame(rows).T


def linear(seeds: int) -> None:
    overrides = {"cases": LINEAR_CASES, "sweep.seed": range(seeds), "rounds": 300}
    results = airfed.run("swarm", overrides, out="results/findings/swarm-goals-linear")
    metrics = results.metrics()
    print(costs(metrics, metrics["loss_gap"] <= 10, LINEAR_CASES).to_string())
    for case in LINEAR_CASES:
        design = results.where(case=case).runs[0].design
        gaps = metrics[metrics["case"] == case].pivot(index="round", columns="seed", values="loss_gap")
        print(
            f"{case}: each follower arrives with at least {min(design['success']['joint']):.2f}. "
            f"Predicted: {design['rounds']['exact']} rounds, {design['time_to_target_s']:.4g} s, "
            f"{design['energy_to_target_j']:.4g} J and a floor of {design['error_floor']:.3g}. The mean gap "
            f"gets there in round {(gaps.mean(axis=1) <= 10).idxmax()}, and from round 200 on it is "
            f"{interval(gaps.loc[200:].mean(), 5)}."
        )


def lenet(seeds: int, folder: str | None) -> None:
    data = {"data.kind": "mnist"} | ({"data.path": folder} if folder else {})
    overrides = {"cases": CASES, "sweep.seed": range(seeds), "rounds": 100, "evaluate_every": 2}
    overrides |= data | {"data.partition": "shards"}
    results = airfed.run("swarm-mnist", overrides, out="results/findings/swarm-goals-lenet")
    metrics = results.metrics()
    table = costs(metrics, metrics["test_accuracy"] >= ACCURACY_TARGET, CASES)
    last = metrics[metrics["round"] > 80].groupby(["case", "seed"])["test_accuracy"].mean()
    table["Accuracy after round 80 (%)"] = [interval(100 * last[case], 1) for case in CASES]
    designs = [results.where(case=case).runs[0].design for case in CASES]
    table["Round (s)"] = [round(design["round_time_s"], 3) for design in designs]
    table["Least chance"] = [round(min(design["success"]["joint"]), 2) for design in designs]
    print(table.to_string())


if __name__ == "__main__":
    model, *others = sys.argv[1:]
    if model == "linear":
        linear(int(others[0]) if others else 50)
    else:
        lenet(int(others[0]) if others else 6, others[1] if len(others) > 1 else None)
