"""`neighbours.toml` with the two cells ever farther apart, and each case at its best threshold."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

import airfed

EXPERIMENT = Path(__file__).with_suffix(".toml")
DISTANCES = [100, 200, 300, 500, 1000]
THRESHOLDS = [0.02, 0.05, 0.1, 0.2, 0.3, 0.4]
LOOKS = [("#0072B2", "o"), ("#D55E00", "s"), ("#009E73", "^")]


def runs_at(distance, out, changes):
    """Each edge has a square of 200 m around it, in which the seed drops ten devices."""
    edges = [[0, 0], [distance, 0]]
    areas = [{"x": [x - 100, x + 100], "y": [-100, 100], "z": 1.5} for x, _ in edges]
    layout = {"network.edges": edges, "link.path_loss.areas": areas, "sweep.link.threshold": THRESHOLDS}
    results = airfed.run(EXPERIMENT, layout | changes, out=out / f"{distance}m")
    return [
        {
            "distance": distance,
            "case": run.case,
            "threshold": run.settings["link"]["threshold"],
            "seed": run.settings["seed"],
            "snr_db": -10 * np.log10(np.mean([row["aggregation_error"] for row in run.rows])),
            "accuracy": 100 * run.final["test_accuracy"],
        }
        for run in results.runs
    ]


def at_best_thresholds(runs):
    mean_snr = runs.groupby(["distance", "case", "threshold"])["snr_db"].mean()
    best = mean_snr.groupby(["distance", "case"]).idxmax()
    return runs[pd.MultiIndex.from_frame(runs[mean_snr.index.names]).isin(best)]


def with_margins(values):
    """Return the mean over the seeds, and half of Student's 95% interval."""
    by_distance = values.groupby("distance")
    return by_distance.mean(), by_distance.sem() * stats.t.ppf(0.975, by_distance.count() - 1)


def main(out, distances=DISTANCES, changes=None):
    runs = pd.DataFrame([run for distance in distances for run in runs_at(distance, out, changes or {})])
    best = at_best_thresholds(runs)
    best.to_csv(out / "neighbours.csv", index=False)
    print(best.pivot_table("threshold", "distance", "case"), end="\n\n")
    figure = Figure(figsize=(7.6, 3.1), layout="constrained")
    titles = {"snr_db": "SNR of the aggregate (dB)", "accuracy": "Test accuracy (%)"}
    for ax, (metric, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        values = best.pivot_table(metric, ["distance", "seed"], "case", sort=False)
        means, margins = with_margins(values)
        for case, (colour, marker) in zip(values, LOOKS, strict=True):
            ax.errorbar(
                means.index, means[case], margins[case], color=colour, marker=marker, capsize=2, label=case
            )
        ax.set(xlabel="Distance between the edges (m)", ylabel=title, xscale="log")
        ax.set_xticks(distances, map(str, distances))
        ax.minorticks_off()
        one_port, ten_ports, weighing = (values[case] for case in values)
        gains = {
            "1 port": one_port,
            "gain of 10": ten_ports - one_port,
            "gain of the rule": weighing - ten_ports,
        }
        means, margins = (table.map("{:.2f}".format) for table in with_margins(pd.DataFrame(gains)))
        print(f"{title}\n{means + ' ± ' + margins}\n")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(out / "neighbours.png", dpi=170)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/findings-neighbours"))
    main(parser.parse_args().out)
