"""A round's time and the peak memory, up to ten times the paper's devices, ports and parameters."""

import statistics

from job import Job, alone, main, peak_megabytes
from torch import nn


def perceptron(hidden):
    return nn.Sequential(nn.Flatten(), nn.Linear(784, hidden), nn.ReLU(), nn.Linear(hidden, 10))


def measure(changes):
    if hidden := changes.pop("hidden", None):
        changes["model"] = {"kind": perceptron, "hidden": hidden}
    steps = Job("mnist", {"link.channel.ports": 20} | changes).steps(8)
    return statistics.median([step.seconds for step in steps][1:]), peak_megabytes()


def report():
    axes = {
        "devices": {count: {"data.devices": count} for count in (20, 60, 200)},
        "ports": {count: {"link.channel.ports": count} for count in (100, 300, 1_000)},
        "parameters": {
            795 * hidden + 10: {"hidden": hidden, "data.devices": 10} for hidden in (680, 2_040, 6_800)
        },
    }
    for name, cases in axes.items():
        for size, changes in cases.items():
            seconds, megabytes = alone(measure, changes)
            print(f"{size:,} {name}: {seconds:.3f} s a round, {megabytes:.0f} MB at the peak")


if __name__ == "__main__":
    main(report)
