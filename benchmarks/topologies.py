"""A MNIST round of each network beside one of the star, with 20 devices and with ten times as many."""

from functools import partial

import numpy as np
from job import THREADS, Job, Laps, alone, by_rounds, in_turns, main, peak_megabytes

from airfed.algorithms.cohort import LocalRound
from airfed.engine.loop import federate
from airfed.models.evaluation import Evaluator

PROCESSOR = {"clock": {"from": "0.5 GHz", "to": "2 GHz"}, "stragglers": {"delay": "0.1 s"}}
AIR = {"kind": "over-the-air", "max_power": "0 dBm"}
LINKS = {
    "error-free": {"kind": "ideal"},
    "1 port": AIR,
    "10 ports": AIR | {"channel": {"ports": 10}},
    "digital": {"kind": "digital", "max_power": "0 dBm", "airtime": "needed"},
}


def networks(scale):
    return {
        "star": "star",
        "cells": {"kind": "tiers", "edges": 4 * scale},
        "ring": {"kind": "gossip", "graph": "ring"},
        "buffered": {"kind": "buffered", "size": 5 * scale},
    }


def steps(network, link, scale, rounds):
    changes = {"network": network, "link": link | {"processor": PROCESSOR}, "data.devices": 20 * scale}
    return Job("mnist", changes).steps(rounds)


def rounds_in_turns(chosen, link, rounds):
    return by_rounds([steps(network, link, 1, rounds) for network in chosen], rounds)


def at_scale(network, link, scale):
    """Return the median seconds of a round, the peak megabytes, and the local trainings of a round."""
    trainings, train = [], LocalRound.train

    def counting(self, devices, *arguments):
        trainings.append(len(devices))
        return train(self, devices, *arguments)

    LocalRound.train = counting
    seconds = [done.seconds for done in steps(network, link, scale, 6)]
    return float(np.median(seconds[1:])), peak_megabytes(), sum(trainings) / len(seconds)


def evaluating(network):
    """Return the seconds of one evaluation on the 10,000 test images."""
    job = Job("mnist", {"network": network})
    federation = federate(job.setup, job.dataset, THREADS)
    model = federation.initial_params
    own = model.repeat(len(federation.sizes), 1) if network == "gossip" else None
    evaluator, laps = Evaluator(federation, job.setup.split, ()), Laps()
    for _ in range(5):
        laps()
        evaluator.scores(model, None, own)
    return laps.median()


def print_times(name, chosen, times):
    ratios = [f"{network} {own / times[0]:.2f} times" for network, own in zip(chosen, times, strict=True)]
    print(f"  {name}: star {1e3 * times[0]:.1f} ms, {', '.join(ratios[1:])}", flush=True)


def report():
    print("LeNet on MNIST, 20 devices: 4 cells on separate bands, a ring, a buffer of 5")
    chosen = networks(1)
    for name, link in LINKS.items():
        [times] = in_turns({name: partial(alone, rounds_in_turns, list(chosen.values()), link, 30)}).values()
        print_times(name, chosen, times)

    print("Cells on a shared band, 10 ports")
    shared = {"star": "star"}
    shared |= {f"{edges} cells": {"kind": "tiers", "edges": edges, "band": "shared"} for edges in (2, 4)}
    for rule in ("fewest-truncated", "least-interference"):
        links = LINKS["10 ports"] | {"port_rule": rule}
        cells = alone(rounds_in_turns, list(shared.values())[1:], links, 10)
        print_times(rule, shared, alone(rounds_in_turns, ["star"], LINKS["10 ports"], 10) + cells)

    star, gossip = (alone(evaluating, network) for network in ("star", "gossip"))
    print(f"An evaluation: {star:.3f} s, and {gossip:.2f} s with each device's own model")

    for scale in (1, 10):
        print(f"{20 * scale} devices, 10 ports: {4 * scale} cells, a ring, a buffer of {5 * scale}")
        for name, network in networks(scale).items():
            seconds, megabytes, trainings = alone(at_scale, network, LINKS["10 ports"], scale)
            print(f"  {name}: {1e3 * seconds:.0f} ms, {megabytes:.0f} MB, {trainings:g} trainings a round")


if __name__ == "__main__":
    main(report)
