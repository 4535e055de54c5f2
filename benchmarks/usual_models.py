"""A round of the models that papers use beside LeNet, in airfed and in the loops that a researcher writes.

The job has 10 devices, 2 steps of 32 samples and plain SGD, on random samples of the usual shape.
"""

import argparse
import multiprocessing
import statistics
import tempfile
from functools import partial

import networks
import numpy as np
import torch
from job import THREADS, Laps, alone, in_turns, main
from torch.nn import functional as F

import airfed

DEVICES, STEPS, BATCH, RATE = 10, 2, 32, 0.01
MODELS = {
    # The network, and the rounds of a turn.
    "batchnorm": (partial(networks.small_resnet, "batch"), 20),
    "groupnorm": (partial(networks.small_resnet, "group"), 20),
    "transformer": (networks.Encoder, 20),
    "resnet18": (networks.resnet18, 3),
}


def samples(name):
    generator, count = np.random.default_rng(0), DEVICES * 100
    if name == "transformer":
        return generator.integers(500, size=(count, 32)), np.arange(count) % 10
    return generator.normal(size=(count, 3, 32, 32)).astype("f4"), np.arange(count) % 10


def with_airfed(name):
    (model, rounds), (inputs, labels) = MODELS[name], samples(name)
    experiment = {
        "rounds": rounds,
        "evaluate_every": rounds,
        "model": model,
        "link": "ideal",
        "data": {
            "kind": "arrays",
            "train": (inputs, labels),
            "test": (inputs[:20], labels[:20]),
            "devices": DEVICES,
        },
        "training": {"local_steps": STEPS, "batch_size": BATCH, "learning_rate": RATE},
    }
    with tempfile.TemporaryDirectory() as folder:
        return statistics.median(airfed.run(experiment, out=folder, progress=False).metrics()["seconds"][1:])


def prepare(name, threads, compiled):
    global network, forward, inputs, labels
    torch.set_num_threads(threads)
    network, (inputs, labels) = MODELS[name][0](), map(torch.from_numpy, samples(name))
    if inputs.ndim == 4:
        network, inputs = (one.to(memory_format=torch.channels_last) for one in (network, inputs))
    forward = torch.compile(network) if compiled else network


def local_steps(state):
    network.load_state_dict({key: torch.from_numpy(value) for key, value in state.items()})
    optimiser = torch.optim.SGD(network.parameters(), RATE)
    for _ in range(STEPS):
        picked = torch.randint(len(inputs), (BATCH,))
        optimiser.zero_grad()
        F.cross_entropy(forward(inputs[picked]), labels[picked]).backward()
        optimiser.step()
    return {key: value.numpy().copy() for key, value in network.state_dict().items()}


def averaging(name, each):
    (model, rounds), laps = MODELS[name], Laps()
    state = {key: value.numpy() for key, value in model().state_dict().items()}
    laps()
    for _ in range(rounds):
        states = list(each(local_steps, [state] * DEVICES))
        state = {key: np.asarray(np.mean([one[key] for one in states], 0), state[key].dtype) for key in state}
        laps()
    return laps.median()


def in_one_process(name):
    prepare(name, THREADS, compiled=False)
    return averaging(name, map)


def on_processes(name, compiled):
    with multiprocessing.get_context("spawn").Pool(THREADS, prepare, (name, 1, compiled)) as pool:
        return averaging(name, partial(pool.map, chunksize=1))


def report(models, compiled):
    for name in models:
        contestants = {
            "airfed": partial(alone, with_airfed, name),
            "A process for each core": partial(alone, on_processes, name, False),
            "One process": partial(alone, in_one_process, name),
        }
        if compiled:
            contestants["Processes with torch.compile"] = partial(alone, on_processes, name, True)
        results = in_turns(contestants)
        print(f"{name}, {THREADS} cores")
        for who, seconds in results.items():
            print(f"  {who}: {seconds:.4f} s a round, {seconds / results['airfed']:.2f} times", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument(
        "--compiled", action="store_true", help="Time torch.compile too. It needs a C++ compiler."
    )
    main(report, parser)
