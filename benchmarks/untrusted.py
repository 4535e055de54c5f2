"""What privacy, attackers and groups add to a MNIST round, and the robust rules beside Flower's functions."""

import os
from functools import partial

import numpy as np
import torch
from job import Job, alone, by_rounds, in_turns, main

from airfed.algorithms.aggregators import AGGREGATORS
from airfed.models.steps import one_torch_thread

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"

DEVICES, ATTACKERS = 100, 10
TARGET = {"clip": 0.5, "epsilon": 8}
ADDED = {
    "ε recorded": {"privacy": {"clip": 0.5}},
    "a target ε": {"privacy": TARGET},
    "with the devices' noise": {"privacy": TARGET | {"noise": 0.01}},
    "10% attackers": {"attack": {"kind": "sign-flip", "share": 0.1}},
    "a median of 5 groups": {"link.groups": 5, "training.aggregator": "median"},
}
RULES = {
    "median": "median",
    "trimmed mean": "trimmed-mean",
    "Krum": {"kind": "krum", "attackers": ATTACKERS},
    "geometric median": "geometric-median",
}


def rounds_in_turns(kind, ports, rounds):
    link = {"link": {"kind": kind, "max_power": "0 dBm", "channel": {"ports": ports}}}
    # A target's noise would end LeNet's learning, and so change the training's time.
    plan = {"rounds": rounds, "training.server_learning_rate": 0.01}
    jobs = [Job("mnist", plan | link | changes) for changes in ({}, *ADDED.values())]
    return by_rounds([job.steps(rounds) for job in jobs], rounds)


def repeated(function):
    while True:
        yield function()


def rules_in_turns(repeats):
    """Each side gets LeNet's updates as it holds them: one matrix, or a list of layers for each device."""
    from flwr.app import ArrayRecord, RecordDict
    from flwr.server.strategy import aggregate
    from flwr.serverapp.strategy.multikrum import select_multikrum

    sizes = [parameter.numel() for parameter in Job("mnist").network().parameters()]
    rows = np.random.default_rng(0).standard_normal((DEVICES, sum(sizes)), np.float32)
    results = [(np.split(row, np.cumsum(sizes)[:-1]), 1) for row in rows]
    records = [RecordDict({"arrays": ArrayRecord(layers)}) for layers, _ in results]

    def ours(rule):
        with one_torch_thread():
            return rule.combine(torch.from_numpy(rows), torch.full((DEVICES,), 1 / DEVICES))

    functions = {name: partial(ours, AGGREGATORS.make(rule)) for name, rule in RULES.items()}
    functions |= {
        "Flower's aggregate_median": partial(aggregate.aggregate_median, results),
        "Flower's aggregate_trimmed_avg": partial(aggregate.aggregate_trimmed_avg, results, 0.2),
        "Flower's aggregate_krum": partial(aggregate.aggregate_krum, results, ATTACKERS, 0),
        "Flower's select_multikrum": partial(select_multikrum, records, ATTACKERS, 1),
    }
    return dict(zip(functions, by_rounds(list(map(repeated, functions.values())), repeats), strict=True))


def report():
    print("LeNet on MNIST, 20 devices: what each adds to a round")
    for kind, ports in (("over-the-air", 1), ("over-the-air", 10), ("tight-scaling", 1)):
        [(plain, *others)] = in_turns({kind: partial(alone, rounds_in_turns, kind, ports, 40)}).values()
        added = [f"{name} {own / plain - 1:+.1%}" for name, own in zip(ADDED, others, strict=True)]
        print(f"  {kind}, ports: {ports}, {1e3 * plain:.1f} ms: {', '.join(added)}", flush=True)

    print(f"The rules on {DEVICES} updates of LeNet")
    for name, seconds in alone(rules_in_turns, 30).items():
        print(f"  {name}: {1e3 * seconds:.1f} ms")


if __name__ == "__main__":
    main(report)
