"""A round's time and the peak memory, as the devices, the ports and the parameters grow."""

import statistics
from functools import partial

from job import Job, alone, in_turns, main, peak_megabytes
from torch import nn

LARGE_WIDTHS = 14_000, 42_000, 126_000


def perceptron(hidden):
    return nn.Sequential(nn.Flatten(), nn.Linear(784, hidden), nn.ReLU(), nn.Linear(hidden, 10))


def measure(changes):
    if hidden := changes.pop("hidden", None):
        changes["model"] = {"kind": perceptron, "hidden": hidden}
    ports = {} if "link" in changes else {"link.channel.ports": 20}
    steps = Job("mnist", ports | changes).steps(4 if hidden in LARGE_WIDTHS else 8)
    return statistics.median([step.seconds for step in steps][1:]), peak_megabytes()


def report():
    def of_parameters(widths, changes):
        return {795 * width + 10: {"hidden": width, **changes} for width in widths}

    large = {"data.devices": 2, "training.local_steps": 1}
    axes = {
        "devices": {count: {"data.devices": count} for count in (20, 60, 200)},
        "ports": {count: {"link.channel.ports": count} for count in (100, 300, 1_000)},
        "parameters": of_parameters((680, 2_040, 6_800), {"data.devices": 10}),
        "parameters, error-free": of_parameters(LARGE_WIDTHS, large | {"link": "ideal"}),
    }
    for name, cases in axes.items():
        results = in_turns({size: partial(alone, measure, changes) for size, changes in cases.items()})
        for size, (seconds, megabytes) in results.items():
            print(f"{size:,} {name}: {seconds:.3f} s a round, {megabytes:.0f} MB at the peak", flush=True)


if __name__ == "__main__":
    main(report)
