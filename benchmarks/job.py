"""What the benchmarks share: the papers' jobs, and a process of its own for each measurement."""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import time

import networks
import numpy as np
import torch

from airfed.core.streams import Streams, seeded
from airfed.core.threads import usable_cores
from airfed.engine.loop import federate, train
from airfed.engine.setup import set_up
from airfed.kernels.devices import working_on
from airfed.links.state import State
from airfed.models.catalogue import weights_seed
from airfed.models.steps import one_torch_thread
from airfed.papers import bundled

THREADS = usable_cores()
AVX2 = {
    "NUMBA_CPU_NAME": "znver2",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+bmi2,+f16c,+fma",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}
"""These keep airfed and its peers from AVX-512."""


class Job:
    """FAir-FL's job on "mnist" or "cifar10". $MNIST and $CIFAR10 name folders, in place of a download."""

    def __init__(self, data, changes=None):
        changes = dict(changes or {})
        if isinstance(name := changes.get("model"), str) and hasattr(networks, name):
            changes["model"] = getattr(networks, name)
        path = self.folder(data)
        self.experiment = bundled.points(f"fair-fl-{data}", {"sweep": {}, **path, **changes})[0].experiment
        self.dataset = self.experiment.data.load()
        self.setup = set_up(self.experiment, self.dataset)
        self.inputs, self.targets = map(torch.from_numpy, vars(self.dataset.train).values())

    @staticmethod
    def folder(data):
        return {"data.path": os.environ[data.upper()]} if os.environ.get(data.upper()) else {}

    def network(self):
        """Return the network with airfed's initial weights, in the layout that PyTorch is fastest with."""
        with seeded(weights_seed(Streams(0))):
            network = self.experiment.model.build(self.dataset)
        return network.train().to(memory_format=torch.channels_last)

    def accuracy(self, network):
        network.cpu().eval()
        with torch.no_grad():
            outputs = torch.cat(
                [network(part) for part in torch.from_numpy(self.dataset.test.inputs).split(500)]
            )
        return float(np.mean(outputs.argmax(1).numpy() == self.dataset.test.targets))

    def steps(self, rounds, link=None, device="cpu", tf32=False):
        """Yield airfed's rounds, from the loop that `airfed run` uses."""
        federation = federate(self.setup, self.dataset, THREADS, device)
        link = link or self.experiment.link
        steps = train(self.setup, federation, link, federation.initial_params, State(), range(rounds))
        for _ in range(rounds):
            with one_torch_thread(), working_on(federation.device, tf32=tf32):
                trained = next(steps)
            yield trained


class Laps:
    """Call it at the start and after each round."""

    def __init__(self):
        self.times = []

    def __call__(self):
        self.times.append(time.perf_counter())

    def median(self):
        """The first round is left out, since it starts workers and loads kernels."""
        return statistics.median(np.diff(self.times)[1:])


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def start(function, *arguments, **variables):
    command = [sys.executable, sys.argv[0], "--call", function.__name__, json.dumps(arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=os.environ | variables
    )


def finish(process):
    printed, errors = process.communicate()
    if process.returncode:
        sys.exit(errors)
    return json.loads(printed.rpartition("RESULT ")[2].partition("\n")[0])


def alone(function, *arguments):
    """Return `function(*arguments)` from a fresh process, so that threads and memory are its own."""
    return finish(start(function, *arguments))


def in_turns(contestants, turns=3):
    """Call each function in turn, again and again, and return the median of each figure that it returns."""
    done = [{name: measure() for name, measure in contestants.items()} for _ in range(turns)]
    return {name: np.median([turn[name] for turn in done], axis=0) for name in contestants}


def by_rounds(runs, rounds):
    """Return the median round of each run. They alternate by rounds, for gaps below the machine's drift."""
    times = np.empty((rounds, len(runs)))
    for index in range(rounds):
        for place in np.roll(range(len(runs)), index):
            began = time.perf_counter()
            next(runs[place])
            times[index, place] = time.perf_counter() - began
    return np.median(times[1:], axis=0).tolist()


def print_ratios(results):
    """Each result is the seconds of a round and an accuracy. The first is the unit."""
    (unit, _), *_ = results.values()
    for name, (seconds, accuracy) in results.items():
        print(f"  {name}: {seconds:.4f} s a round, {seconds / unit:.2f} times, {accuracy:.1%}", flush=True)


def main(report, parser=None):
    """Print the report or, in a process that `start` began, the result of one function.

    `report` gets the arguments of `parser`.
    """
    parser = parser or argparse.ArgumentParser()
    parser.add_argument("--call", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--avx2", action="store_true", help="Run as on a processor without AVX-512.")
    arguments = vars(parser.parse_args())
    if arguments.pop("avx2") and not AVX2.items() <= os.environ.items():
        sys.exit(subprocess.call([sys.executable, *sys.argv], env=os.environ | AVX2))
    if call := arguments.pop("call"):
        print("RESULT", json.dumps(report.__globals__[call[0]](*json.loads(call[1]))))
    else:
        report(**arguments)
